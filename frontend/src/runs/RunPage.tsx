import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link, Outlet } from "@tanstack/react-router";
import { reportQuery, runQuery } from "../api/queries";
import { TABLES } from "../report/rows";
import { RunContext, type ReadyRun } from "../report/RunContext";
import { moment } from "../ui/format";
import { Loaded, Problem, Title, Waiting } from "../ui/states";
import { RunActions } from "./RunActions";
import { Tags } from "./Tags";

const route = getRouteApi("/runs/$runId");

export function RunPage() {
  const query = useQuery(runQuery(route.useParams().runId));
  return (
    <Loaded query={query}>
      {(run) => (
        <>
          <Title>{run.name}</Title>
          <div className="toolbar">
            <h1 className="clip" title={run.name}>
              <Link to="/" search={{ project: run.project }} className="muted">
                {run.project}
              </Link>
              <span className="muted"> / </span>
              {run.name}
            </h1>
            <span className="grow muted">
              {[run.hardware, moment(run.created_at)].filter(Boolean).join(" · ")}
              <Tags tags={run.tags} />
            </span>
            <RunActions run={run} />
          </div>
          {run.status === "processing" && <Waiting>Reading the file…</Waiting>}
          <Problem error={run.error} />
          {run.status === "ready" && <Views key={run.id} run={run} />}
        </>
      )}
    </Loaded>
  );
}

function Views({ run }: { run: ReadyRun["run"] }) {
  const query = useQuery(reportQuery(run.id));
  const params = { runId: run.id };
  const tab = { activeProps: { className: "current" }, activeOptions: { exact: true, includeSearch: false } };
  return (
    <>
      <nav className="tabs ruled" aria-label="Views of the run">
        <Link to="/runs/$runId" params={params} {...tab}>
          Overview
        </Link>
        <Link to="/runs/$runId/source" params={params} {...tab}>
          Source
        </Link>
        {Object.entries(TABLES).map(([table, { title }]) => (
          <Link key={table} to="/runs/$runId/$table" params={{ ...params, table }} {...tab}>
            {title}
          </Link>
        ))}
        <Link to="/runs/$runId/timeline" params={params} {...tab}>
          Timeline
        </Link>
      </nav>
      <Loaded query={query}>
        {(report) => (
          <RunContext value={{ run, report }}>
            <Outlet />
          </RunContext>
        )}
      </Loaded>
    </>
  );
}
