import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { useState } from "react";
import { facetsQuery, jobsQuery, limitAndOffset, runsQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { Choice, filterProps, SearchBox } from "../ui/filters";
import { counted, duration, dateTime, ratio, UNKNOWN } from "../ui/format";
import { PagedList } from "../ui/PagedList";
import { Sentence } from "../ui/Panel";
import { Role } from "../ui/phases";
import { Progress, Status, Title } from "../ui/states";
import { FirstRun } from "./FirstRun";
import { Tags } from "./Tags";

const route = getRouteApi("/");

export function RunsPage() {
  const { page, ...filters } = route.useSearch();
  const navigate = route.useNavigate();
  const runs = useQuery(runsQuery({ ...filters, ...limitAndOffset(page) }));
  const facets = useQuery({ ...facetsQuery, queryKey: [...facetsQuery.queryKey, String(runs.data?.total)] }).data;
  const active = useQuery(jobsQuery({ status: ["queued", "running"], limit: 1 })).data?.total;
  const filter = filterProps(filters, (search) => void navigate({ search, replace: true }));
  const [ticked, setTicked] = useState<Schemas["Run"][]>([]);
  const oldestFirst = ticked.toSorted((a, b) => a.created_at.localeCompare(b.created_at)).map(({ id }) => id);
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
        {filters.project && (
          <Link to="/project" search={{ name: filters.project }}>
            History and regressions
          </Link>
        )}
        <button
          disabled={ticked.length < 2}
          title="Tick two runs or more. The oldest is the base"
          onClick={() => void navigate({ to: "/compare", search: { runs: oldestFirst.join(",") } })}
        >
          Compare{ticked.length > 1 && ` ${ticked.length}`}
        </button>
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
        {(items) => <RunsTable runs={items} ticked={ticked} onTick={setTicked} />}
      </PagedList>
    </>
  );
}

function OrUnknown({ children }: { children: string | null | undefined }) {
  return children && children !== UNKNOWN ? children : <span className="muted">{UNKNOWN}</span>;
}

interface TableProps {
  runs: Schemas["Run"][];
  ticked: Schemas["Run"][];
  onTick: (runs: Schemas["Run"][]) => void;
}

function RunsTable({ runs, ticked, onTick }: TableProps) {
  return (
    <div className="panel scroll">
      <table>
        <thead>
          <tr>
            <td className="tick" />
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
              <td className="tick">
                <input
                  type="checkbox"
                  aria-label={`Compare ${run.name}`}
                  disabled={run.status !== "ready"}
                  checked={ticked.some(({ id }) => id === run.id)}
                  onChange={({ target }) =>
                    onTick(target.checked ? [...ticked, run] : ticked.filter(({ id }) => id !== run.id))
                  }
                />
              </td>
              <td className="named">
                <Link to="/runs/$runId" params={{ runId: run.id }} className="strong">
                  {run.name}
                </Link>
                <Role role={run.is_baseline ? "baseline" : null} />
                <Tags tags={run.tags} />
              </td>
              <td className="clip">
                <Link to="/project" search={{ name: run.project }}>
                  {run.project}
                </Link>
              </td>
              {run.has_report && run.status !== "failed" && !run.is_stalled ? (
                <Figures run={run} />
              ) : (
                <td colSpan={6} className="clip wide" title={run.waiting ?? run.error ?? undefined}>
                  <Status status={run.is_stalled ? "stalled" : run.status} />{" "}
                  <span className="muted">
                    {run.progress === null || run.is_stalled ? (
                      <Sentence>{run.waiting ?? run.error ?? ""}</Sentence>
                    ) : (
                      <Progress label="Read" share={run.progress} />
                    )}
                  </span>
                </td>
              )}
              <td className="muted" title={run.created_at}>
                {dateTime(run.created_at)}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** Drop a path's folders, which could push the line number out of view. */
const withoutFolders = (place: string) => place.replace(/^.*\/(?=[^/]+:\d+$)/, "");

function Figures({ run }: { run: Schemas["Run"] }) {
  return (
    <>
      {[duration(run.unprofiled_step_us), duration(run.step_us), ratio(run.gradient_ratio)].map((figure, index) => (
        <td key={index} className="number">
          <OrUnknown>{figure}</OrUnknown>
        </td>
      ))}
      <td className="clip" title={run.costliest ?? undefined}>
        {run.costliest ? <code>{withoutFolders(run.costliest)}</code> : <OrUnknown>{null}</OrUnknown>}
      </td>
      <td className="clip hardware" title={run.hardware ?? undefined}>
        <OrUnknown>{run.hardware}</OrUnknown>
      </td>
      <td>{run.git_commit ? <code>{run.git_commit.slice(0, 8)}</code> : <OrUnknown>{null}</OrUnknown>}</td>
    </>
  );
}
