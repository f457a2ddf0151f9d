import { useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { jobsQuery } from "../api/queries";
import { statusOf } from "../jobs/command";
import { count, dateTime, duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { ErrorNotice, Status } from "../ui/states";
import { isLive, watchesQuery } from "../watch/queries";
import { TopFinding } from "../watch/TopFinding";

const MAX_JOBS = 8;
const MAX_WATCHES = 100;
const DAY_MS = 86_400_000;

/** The project's jobs that wait or run, and its watched jobs that still report or ended today with a finding. */
export function LiveJobs({ project }: { project: string }) {
  const jobs = useQuery(jobsQuery({ project, status: ["queued", "running"], limit: MAX_JOBS }));
  const watches = useQuery(watchesQuery({ project, limit: MAX_WATCHES }));
  const watched =
    watches.data?.items.filter(
      ({ state, top_finding, seen_at }) =>
        isLive(state) || (top_finding && watches.dataUpdatedAt - Date.parse(seen_at) < DAY_MS),
    ) ?? [];
  const { items = [], total = 0 } = jobs.data ?? {};
  return (
    <Panel
      title="Live and recent jobs"
      aside={
        <>
          {total > items.length && <span className="muted">{`The ${items.length} latest of ${count(total)}`}</span>}
          <Link to="/jobs" search={{ project }}>
            All its jobs
          </Link>
        </>
      }
    >
      <ErrorNotice error={jobs.error ?? watches.error} />
      {items.length + watched.length > 0 ? (
        <table className="list" aria-label="Live jobs">
          <tbody>
            {watched.map((watch) => (
              <tr key={watch.id}>
                <td className="title">
                  <Link to="/watches/$watchId" params={{ watchId: watch.id }} className="strong">
                    {watch.name}
                  </Link>
                  <small>watched since {dateTime(watch.created_at)}</small>
                </td>
                <td>
                  <Status status={watch.state} />
                </td>
                <td className="prose muted">
                  At step {count(watch.steps)}
                  {watch.recent_us !== null && `, taking ${duration(watch.recent_us)} a step`}.
                  <TopFinding watch={watch} />
                </td>
              </tr>
            ))}
            {items.map((job) => (
              <tr key={job.id}>
                <td className="title">
                  <Link to="/jobs/$jobId" params={{ jobId: job.id }} className="strong">
                    {job.name}
                  </Link>
                  <small>
                    submitted {dateTime(job.created_at)} {job.submitted_by && `by ${job.submitted_by}`}
                  </small>
                </td>
                <td>
                  <Status status={statusOf(job)} />
                </td>
                <td className="prose muted">{job.waiting ?? job.progress_text}</td>
              </tr>
            ))}
          </tbody>
        </table>
      ) : (
        <p className="padded muted">{jobs.data && watches.data ? "Nothing is running." : "…"}</p>
      )}
    </Panel>
  );
}
