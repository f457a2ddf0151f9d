import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { facetsQuery, jobsQuery, limitAndOffset } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { Choice, filterProps, SearchBox } from "../ui/filters";
import { dateTime } from "../ui/format";
import { PagedList } from "../ui/PagedList";
import { Sentence } from "../ui/Panel";
import { Empty, Status, Title } from "../ui/states";
import { commandOf, runTimeOf, statusOf } from "./command";

const route = getRouteApi("/jobs");
const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled", "timed_out"] as const;

export function JobsPage() {
  const { page, ...filters } = route.useSearch();
  const navigate = route.useNavigate();
  const status = STATUSES.filter((one) => one === filters.status);
  const jobs = useQuery(jobsQuery({ ...filters, status, ...limitAndOffset(page) }));
  const projects = useQuery(facetsQuery).data?.projects;
  const filter = filterProps(filters, (search) => void navigate({ search, replace: true }));
  return (
    <>
      <Title>Jobs</Title>
      <h1>Jobs</h1>
      <div className="toolbar filters">
        <SearchBox label="Search jobs" {...filter("q")} />
        <Choice label="Project" options={projects} {...filter("project")} />
        <Choice label="Status" options={STATUSES} {...filter("status")} />
      </div>
      <PagedList
        noun="job"
        query={jobs}
        filters={filters}
        page={page}
        onPage={(to) => void navigate({ search: { ...filters, page: to } })}
        whenNone={<NoJobs />}
      >
        {(items) => <JobsTable jobs={items} />}
      </PagedList>
    </>
  );
}

function NoJobs() {
  return (
    <Empty title="No jobs yet">
      <p className="muted">
        A job profiles a script on a worker. <Link to="/jobs/new">Submit one here</Link>, or with{" "}
        <code>backspan submit train.py</code>.
      </p>
    </Empty>
  );
}

const noteOf = (job: Schemas["Job"]) => job.error ?? job.waiting ?? job.progress_text;

function JobsTable({ jobs }: { jobs: Schemas["Job"][] }) {
  return (
    <div className="panel scroll">
      <table className="list">
        <thead>
          <tr>
            <th>Job</th>
            <th>Status</th>
            <th>Result</th>
            <th className="number from-900">Took</th>
            <th>Submitted</th>
          </tr>
        </thead>
        <tbody>
          {jobs.map((job) => (
            <tr key={job.id}>
              <td className="title">
                <Link to="/jobs/$jobId" params={{ jobId: job.id }} className="strong">
                  {job.name}
                </Link>
                <small className="two-lines" title={commandOf(job)}>
                  {job.project} · <code>{commandOf(job)}</code>
                </small>
              </td>
              <td>
                <Status status={statusOf(job)} />
              </td>
              <td className="prose muted" title={noteOf(job) ?? undefined}>
                {(!job.error || job.decision) && job.run_id && job.base_run_id && (
                  <>
                    <Link to="/compare" search={{ runs: `${job.base_run_id},${job.run_id}` }}>
                      Open comparison
                    </Link>
                    {noteOf(job) ? "" : " · "}
                  </>
                )}
                {noteOf(job) && (
                  <span className="two-lines">
                    <Sentence>{noteOf(job)!}</Sentence>
                  </span>
                )}
                {!job.error && job.run_id && (
                  <Link to="/runs/$runId" params={{ runId: job.run_id }}>
                    Open run
                  </Link>
                )}
                {job.bench && job.status === "succeeded" && (
                  <Link to="/jobs/$jobId/strategies" params={{ jobId: job.id }}>
                    Open strategies
                  </Link>
                )}
              </td>
              <td className="number from-900">{runTimeOf(job)}</td>
              <td className="muted">{dateTime(job.created_at)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
