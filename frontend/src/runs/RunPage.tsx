import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link, Outlet, useMatch } from "@tanstack/react-router";
import { errorOf } from "../api/retry";
import { lacksRanks, reportQuery, runQuery } from "../api/queries";
import { type ReadyRun, RunContext } from "../report/RunContext";
import { dateTime } from "../ui/format";
import { Loaded, ErrorNotice, Title, Waiting } from "../ui/states";
import { RunActions } from "./RunActions";
import { RunTabs } from "./RunTabs";
import { RunWaiting } from "./RunWaiting";
import { Tags } from "./Tags";

const route = getRouteApi("/runs/$runId");

const aboutOf = (run: ReadyRun["run"]) =>
  [run.is_baseline && "baseline", run.is_pruned && "trace dropped by retention", dateTime(run.created_at), run.hardware]
    .filter(Boolean)
    .join(" · ");

export function RunPage() {
  const query = useQuery(runQuery(route.useParams().runId));
  return (
    <Loaded query={query}>
      {(run) => (
        <>
          <Title>{run.name}</Title>
          <div className="toolbar">
            <h1 className="clip" title={run.name}>
              <Link to="/project" search={{ name: run.project }} className="muted">
                {run.project}
              </Link>
              <span className="muted"> / </span>
              {run.name}
            </h1>
            <span className="grow muted about">
              <span className="clip" title={aboutOf(run)}>
                {aboutOf(run)}
              </span>
              <Tags tags={run.tags} />
            </span>
            <RunActions run={run} />
          </div>
          {lacksRanks(run) && (
            <p className="notice" role="status">
              {run.parts} of the job's {run.world_size} ranks have arrived. The others join this run when they do.
            </p>
          )}
          <RunWaiting run={run} />
          <ErrorNotice error={run.error === run.waiting ? null : run.error} />
          {run.has_report && run.status !== "failed" && <Views key={run.id} run={run} />}
        </>
      )}
    </Loaded>
  );
}

function Views({ run }: { run: ReadyRun["run"] }) {
  const query = useQuery(reportQuery(run.id, route.useSearch().rank, run.edition));
  const isTimeline = useMatch({ from: "/runs/$runId/timeline", shouldThrow: false, select: () => true });
  return (
    <RunContext value={query.data ? { run, report: query.data } : null}>
      <ErrorNotice error={errorOf(query)} />
      {query.data ? <RunTabs /> : isTimeline ? <div className="tabs ruled pending" /> : !errorOf(query) && <Waiting />}
      {(query.data || isTimeline) && <Outlet />}
    </RunContext>
  );
}
