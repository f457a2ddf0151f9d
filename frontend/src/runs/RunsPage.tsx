import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import type { Schemas } from "../api/client";
import { facetsQuery, jobsQuery, pageWindow, runsQuery } from "../api/queries";
import { Choice, filterProps, SearchBox } from "../ui/filters";
import { counted, duration, moment, ratio, UNKNOWN } from "../ui/format";
import { PagedList } from "../ui/PagedList";
import { Progress, Status, Title } from "../ui/states";
import { FirstRun } from "./FirstRun";
import { Tags } from "./Tags";

const route = getRouteApi("/");

export function RunsPage() {
  const { page, ...filters } = route.useSearch();
  const navigate = route.useNavigate();
  const runs = useQuery(runsQuery({ ...filters, ...pageWindow(page) }));
  const facets = useQuery({ ...facetsQuery, queryKey: [...facetsQuery.queryKey, String(runs.data?.total)] }).data;
  const active = useQuery(jobsQuery({ status: ["queued", "running"], limit: 1 })).data?.total;
  const filter = filterProps(filters, (search) => void navigate({ search, replace: true }));
  return (
    <>
      <Title>Runs</Title>
      <div className="toolbar">
        <h1>Runs</h1>
        <span className="grow">
          {Boolean(active) && (
            <Link to="/jobs" className="status running">
              {counted(active!, "job")} in progress
            </Link>
          )}
        </span>
        <SearchBox label="Search runs" {...filter("q")} />
        <Choice label="Project" options={facets?.projects} {...filter("project")} />
        <Choice label="Tag" options={facets?.tags} {...filter("tag")} />
        <Choice label="Hardware" options={facets?.hardware} {...filter("hardware")} />
      </div>
      <PagedList
        noun="run"
        query={runs}
        filters={filters}
        page={page}
        onPage={(to) => void navigate({ search: { ...filters, page: to } })}
        whenNone={<FirstRun />}
      >
        {(items) => <RunsTable runs={items} />}
      </PagedList>
    </>
  );
}

function Known({ children }: { children: string | null | undefined }) {
  return children && children !== UNKNOWN ? children : <span className="muted">{UNKNOWN}</span>;
}

function RunsTable({ runs }: { runs: Schemas["Run"][] }) {
  return (
    <div className="panel scroll">
      <table>
        <thead>
          <tr>
            <th>Name</th>
            <th>Project</th>
            <th className="number" title="Median step time with no profiler">
              Unprofiled step
            </th>
            <th className="number" title="Median step time under the profiler">
              Profiled step
            </th>
            <th className="number" title="Backward phase over forward phase">
              Bwd / fwd
            </th>
            <th>Costliest backward</th>
            <th>Hardware</th>
            <th>Commit</th>
            <th>Added</th>
          </tr>
        </thead>
        <tbody>
          {runs.map((run) => (
            <tr key={run.id}>
              <td className="named">
                <Link to="/runs/$runId" params={{ runId: run.id }} className="strong">
                  {run.name}
                </Link>
                <Tags tags={run.tags} />
              </td>
              <td className="clip">{run.project}</td>
              {run.status === "ready" ? (
                <Figures run={run} />
              ) : (
                <td colSpan={6} className="clip wide" title={run.error ?? undefined}>
                  <Status status={run.status} />{" "}
                  <span className="muted">
                    {run.progress === null ? run.error : <Progress label="Read" share={run.progress} />}
                  </span>
                </td>
              )}
              <td className="muted" title={run.created_at}>
                {moment(run.created_at)}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Figures({ run }: { run: Schemas["Run"] }) {
  return (
    <>
      {[duration(run.unprofiled_step_us), duration(run.step_us), ratio(run.gradient_ratio)].map((figure, index) => (
        <td key={index} className="number">
          <Known>{figure}</Known>
        </td>
      ))}
      <td className="clip" title={run.costliest ?? undefined}>
        {run.costliest ? <code>{run.costliest}</code> : <Known>{null}</Known>}
      </td>
      <td className="clip" title={run.hardware ?? undefined}>
        <Known>{run.hardware}</Known>
      </td>
      <td>{run.git_commit ? <code>{run.git_commit.slice(0, 8)}</code> : <Known>{null}</Known>}</td>
    </>
  );
}
