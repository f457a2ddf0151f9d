import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { Fragment } from "react";
import { lacksRanks, runQuery } from "../api/queries";
import { jobOfRunQuery } from "../api/runQueries";
import type { Schemas } from "../api/schemas";
import { dateTime } from "../ui/format";
import { Loaded, ErrorNotice, Title } from "../ui/states";
import { RunActions } from "./RunActions";
import { RunViews } from "./RunViews";
import { RunWaiting } from "./RunWaiting";
import { Tags } from "./Tags";

const route = getRouteApi("/runs/$runId");

export function RunPage() {
  const query = useQuery(runQuery(route.useParams().runId));
  return (
    <Loaded query={query}>
      {(run) => (
        // The key keeps one run's dialogs, errors and report from showing in the next.
        <Fragment key={run.id}>
          <Title>{run.name}</Title>
          <div className="run-head">
            <Heading run={run} />
            <RunActions run={run} />
          </div>
          {lacksRanks(run) && (
            <p className="notice" role="status">
              {run.parts} of the job's {run.world_size} ranks have arrived. The others join this run when they do.
            </p>
          )}
          <RunWaiting run={run} />
          <ErrorNotice error={run.error === run.waiting ? null : run.error} />
          {run.has_report && run.status !== "failed" && <RunViews run={run} />}
        </Fragment>
      )}
    </Loaded>
  );
}

function Heading({ run }: { run: Schemas["Run"] }) {
  const jobId = useQuery(jobOfRunQuery(run.id)).data;
  const about = [
    run.is_baseline && "baseline",
    run.is_pruned && "trace dropped by retention",
    [run.git_branch, run.git_commit?.slice(0, 8)].filter(Boolean).join(" at "),
    dateTime(run.created_at),
    run.hardware,
  ];
  return (
    <div className="run-title">
      <h1 title={run.name}>
        <Link to="/project" search={{ name: run.project }} className="muted">
          {run.project}
        </Link>
        <span className="muted"> / </span>
        {run.name}
      </h1>
      <p className="muted">
        {about.filter(Boolean).join(" · ")}
        {jobId && (
          <>
            {" · "}
            <Link to="/jobs/$jobId" params={{ jobId }}>
              Job and log
            </Link>
          </>
        )}
        <Tags tags={run.tags} />
      </p>
    </div>
  );
}
