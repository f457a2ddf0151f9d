import { useMutation, useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { useState } from "react";
import { api } from "../api/client";
import { isActive, jobQuery, queryClient } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { ProjectLink } from "../history/links";
import { usePermissions } from "../shell/permissions";
import { TokenForm } from "../shell/TokenForm";
import { Dialog } from "../ui/Dialog";
import { counted, dateTime } from "../ui/format";
import { Sentence } from "../ui/Panel";
import { Loaded, ErrorNotice, Status, Title } from "../ui/states";
import { Bisection } from "./Bisection";
import { commandOf, runTimeOf, statusOf } from "./command";
import { Log } from "./Log";
import { Progress } from "./Progress";
import { Resubmit } from "./Resubmit";

const route = getRouteApi("/jobs/$jobId");
const EMPTY_LOG_TEXT: Partial<Record<Schemas["Job"]["status"], string>> = {
  queued: "The script has not started.",
  running: "Running. The script has printed nothing so far.",
};

export function JobPage() {
  const { jobId } = route.useParams();
  return <OneJob key={jobId} jobId={jobId} />;
}

function OneJob({ jobId }: { jobId: string }) {
  const query = useQuery(jobQuery(jobId));
  const cancel = useMutation({
    mutationFn: () => api.POST("/api/v1/jobs/{job_id}/cancel", { params: { path: { job_id: jobId } } }),
    onSettled: () => queryClient.invalidateQueries({ queryKey: ["job", jobId] }),
  });
  const navigate = route.useNavigate();
  const remove = useMutation({
    mutationFn: () => api.DELETE("/api/v1/jobs/{job_id}", { params: { path: { job_id: jobId } } }),
    onSuccess: () => navigate({ to: "/jobs", replace: true }),
  });
  const [deleting, setDeleting] = useState(false);
  const { me, may } = usePermissions();
  const allowed = may("submit", query.data?.job.project);
  return (
    <Loaded query={query}>
      {({ job, text }) => (
        <>
          <Title>{`Job ${job.name}`}</Title>
          <div className="toolbar">
            <h1 className="page-name">
              <ProjectLink name={job.project} className="muted" />
              <span className="muted"> / </span>
              {job.name}
            </h1>
            <span className="grow" role="status">
              <Status status={statusOf(job)} />
            </span>
            {isActive(job) && (
              <button onClick={() => cancel.mutate()} disabled={job.cancel_requested || !allowed}>
                {job.cancel_requested ? "Cancelling…" : "Cancel job"}
              </button>
            )}
            {!isActive(job) && allowed && <button onClick={() => setDeleting(true)}>Delete</button>}
            {job.run_id && job.base_run_id && !isActive(job) && (
              <Link to="/compare" search={{ runs: `${job.base_run_id},${job.run_id}` }} className="button primary">
                Open comparison
              </Link>
            )}
            {job.run_id && !isActive(job) && (
              <Link to="/runs/$runId" params={{ runId: job.run_id }} className="button primary">
                Open run
              </Link>
            )}
            {job.bench && job.status === "succeeded" && (
              <Link to="/jobs/$jobId/strategies" params={{ jobId }} className="button primary">
                Open strategies
              </Link>
            )}
          </div>
          <p className="muted notes">
            <code>{commandOf(job)}</code> · {details(job).join(" · ")}
          </p>
          <ErrorNotice error={cancel.error} />
          {job.waiting && (
            <p className="notice">
              {job.waiting} <Link to="/workers">See the workers</Link>
            </p>
          )}
          <Progress job={job} />
          {isActive(job) && me?.via === "nobody" && <TokenForm reason="Cancelling a job needs the owner's token." />}
          {deleting && (
            <Dialog
              title="Delete this job?"
              onClose={() => setDeleting(false)}
              onSubmit={() => remove.mutate()}
              action={<button className="danger">Delete job</button>}
            >
              <p>
                {job.bench
                  ? "Its code, log and result will be gone for good."
                  : "Its code and log will be gone for good. Its run, if it has one, stays."}
              </p>
              <ErrorNotice error={remove.error} />
            </Dialog>
          )}
          {job.error && job.status !== "cancelled" && (
            <div className="notice bad stack" role="alert">
              <b>
                <Sentence>{job.error}</Sentence>
              </b>
              {job.traceback && <pre>{job.traceback}</pre>}
            </div>
          )}
          {job.decision && !job.error && <p className="notice">{job.decision.message}</p>}
          {job.bisection && <Bisection bisection={job.bisection} />}
          {!isActive(job) && job.status !== "succeeded" && allowed && <Resubmit job={job} />}
          <Log text={text} placeholder={EMPTY_LOG_TEXT[job.status] ?? "The script printed nothing."} />
        </>
      )}
    </Loaded>
  );
}

const short = (revision: string) => (/^[0-9a-f]{40,}$/.test(revision) ? revision.slice(0, 8) : revision);

function details(job: Schemas["Job"]): string[] {
  return [
    job.git_url ? `${short(job.git_revision ?? "HEAD")} of ${job.git_url}` : "",
    job.gate?.against_rev ? `against ${short(job.gate.against_rev)}` : "",
    typeof job.gate?.fail_slower === "number" ? `limit ${job.gate.fail_slower}%` : "",
    job.bisect ? `bisect since ${short(job.bisect.good)}` : "",
    `submitted ${dateTime(job.created_at)}${job.submitted_by ? ` by ${job.submitted_by}` : ""}`,
    job.worker && job.status !== "queued" ? `on ${job.worker}` : "",
    job.pool === "default" ? "" : `pool ${job.pool}`,
    job.gpus === null ? "" : counted(job.gpus, "GPU"),
    job.python ?? "",
    runTimeOf(job) && `took ${runTimeOf(job)}`,
    `timeout ${job.timeout_s} s`,
    job.attempts > 1 ? `attempt ${job.attempts}` : "",
    job.env_names.length ? `sets ${job.env_names.join(", ")}` : "",
  ].filter(Boolean);
}
