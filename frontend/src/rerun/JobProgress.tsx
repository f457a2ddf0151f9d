import { useMutation } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { useEffect, useRef } from "react";
import { api } from "../api/client";
import { isActive, queryClient } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { statusOf } from "../jobs/command";
import { Log } from "../jobs/Log";
import { Progress } from "../jobs/Progress";
import { Panel, Sentence } from "../ui/Panel";
import { ErrorNotice, Status } from "../ui/states";

type Job = Schemas["Job"];

export const comparedRuns = ({ status, base_run_id, run_id }: Job) =>
  status === "succeeded" && base_run_id && run_id ? `${base_run_id},${run_id}` : undefined;

export function JobProgress({ job, log }: { job: Job; log: string }) {
  const cancel = useMutation({
    mutationFn: () => api.POST("/api/v1/jobs/{job_id}/cancel", { params: { path: { job_id: job.id } } }),
    onSettled: () => queryClient.invalidateQueries({ queryKey: ["job", job.id] }),
  });
  const runs = comparedRuns(job);
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (job.status !== "succeeded") box.current!.scrollIntoView({ block: "nearest" });
  }, [job.status]);
  return (
    <Panel
      title="Latest job"
      aside={
        <>
          <span className="grow" role="status">
            <Status status={statusOf(job)} />
          </span>
          <Link to="/jobs/$jobId" params={{ jobId: job.id }}>
            Open job
          </Link>
          {isActive(job) && (
            <button onClick={() => cancel.mutate()} disabled={job.cancel_requested}>
              {job.cancel_requested ? "Cancelling…" : "Cancel job"}
            </button>
          )}
        </>
      }
    >
      <div ref={box} className="padded stack">
        <ErrorNotice error={cancel.error} />
        {job.waiting && (
          <p className="notice">
            {job.waiting} <Link to="/workers">See the workers</Link>
          </p>
        )}
        <Progress job={job} />
        {job.error && job.status !== "cancelled" && (
          <div className="notice bad stack" role="alert">
            <b>
              <Sentence>{job.error}</Sentence>
            </b>
            {job.traceback && <pre tabIndex={0}>{job.traceback}</pre>}
          </div>
        )}
        {runs && (
          <Link to="/compare" search={{ runs }} className="button">
            Open comparison
          </Link>
        )}
        {job.status === "succeeded" && !runs && (
          <p className="notice">There is nothing to compare: one of the job's runs was deleted.</p>
        )}
        {job.status !== "succeeded" && !job.traceback && <Log text={log} placeholder="Nothing is printed so far." />}
      </div>
    </Panel>
  );
}
