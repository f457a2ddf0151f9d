import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { api, dataOf } from "../api/client";
import { isActive, jobQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { ProjectLink } from "../history/links";
import { commandOf, statusOf } from "../jobs/command";
import { benchProgress } from "../jobs/logText";
import { dateTime } from "../ui/format";
import { Empty, Loaded, ErrorNotice, Status, Title, Waiting } from "../ui/states";
import { Result } from "./Result";

const route = getRouteApi("/jobs/$jobId/strategies");

export function BenchPage() {
  const { jobId } = route.useParams();
  return (
    <Loaded query={useQuery(jobQuery(jobId))}>
      {({ job, text }) => (
        <>
          <Title>{`Strategies of ${job.name}`}</Title>
          <div className="toolbar">
            <h1 className="page-name">
              <ProjectLink name={job.project} className="muted" />
              <span className="muted"> / </span>
              {job.name}
            </h1>
            <span className="grow">{job.status !== "succeeded" && <Status status={statusOf(job)} />}</span>
            <Link to="/jobs/$jobId" params={{ jobId }} className="button">
              Job and log
            </Link>
          </div>
          <p className="muted">
            Strategies of <code>{commandOf(job)}</code> · submitted {dateTime(job.created_at)}
          </p>
          <Outcome job={job} log={text} />
        </>
      )}
    </Loaded>
  );
}

function Outcome({ job, log }: { job: Schemas["Job"]; log: string }) {
  if (!job.bench) return <Empty title="This job profiles a script, and times no strategies" />;
  if (job.status === "succeeded") return <Stored jobId={job.id} />;
  if (!isActive(job)) return <ErrorNotice error={job.error ?? "The job ended with no result."} />;
  const progress = benchProgress(log);
  return (
    <Waiting>
      {job.status === "queued" ? (job.waiting ?? "Waiting for a worker…") : `Running: ${progress ?? "starting"}…`}
    </Waiting>
  );
}

function Stored({ jobId }: { jobId: string }) {
  const query = useQuery({
    queryKey: ["bench", jobId],
    queryFn: () => dataOf(api.GET("/api/v1/jobs/{job_id}/bench", { params: { path: { job_id: jobId } } })),
    staleTime: Infinity,
  });
  return <Loaded query={query}>{(bench) => <Result bench={bench} />}</Loaded>;
}
