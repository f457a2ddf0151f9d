import { useMutation, useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { facetsQuery, jobsQuery, limitAndOffset, queryClient, runQuery, runsQuery } from "../api/queries";
import { MAX_COMPARED_RUNS } from "../compare/limit";
import { Choice, filterProps, SearchBox } from "../ui/filters";
import { counted } from "../ui/format";
import { PagedList } from "../ui/PagedList";
import { ErrorNotice, Title } from "../ui/states";
import { FirstRun } from "./FirstRun";
import { RunsTable } from "./RunsTable";
import { useTicks } from "./ticks";

const route = getRouteApi("/");

export function RunsPage() {
  const { page, ticked, ...filters } = route.useSearch();
  const navigate = route.useNavigate();
  const runs = useQuery(runsQuery({ ...filters, ...limitAndOffset(page) }));
  const facets = useQuery({ ...facetsQuery, queryKey: [...facetsQuery.queryKey, String(runs.data?.total)] }).data;
  const active = useQuery(jobsQuery({ status: ["queued", "running"], limit: 1 })).data?.total;
  const filter = filterProps(filters, (search) => void navigate({ search: { ...search, ticked }, replace: true }));
  const ticks = useTicks(
    ticked,
    (text) => void navigate({ search: (now) => ({ ...now, ticked: text }), replace: true, resetScroll: false }),
  );
  const compare = useMutation({
    // A ticked run may be on another page of the list.
    mutationFn: () => Promise.all(ticks.ids.map((id) => queryClient.fetchQuery(runQuery(id)))),
    onSuccess: (found) => {
      const oldestFirst = found.toSorted((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at));
      return navigate({ to: "/compare", search: { runs: oldestFirst.map(({ id }) => id).join(",") } });
    },
  });
  const branches = runs.data?.items.flatMap(({ git_branch }) => git_branch ?? []);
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
        {ticks.isFull && (
          <span className="muted" role="status">
            A comparison takes up to {MAX_COMPARED_RUNS} runs.
          </span>
        )}
        {ticks.ids.length > 0 && <button onClick={ticks.clear}>Untick all</button>}
        <button
          className={ticks.ids.length > 1 ? "primary" : undefined}
          disabled={ticks.ids.length < 2 || compare.isPending}
          title="Tick two runs or more. The oldest is the base"
          onClick={() => compare.mutate()}
        >
          Compare{ticks.ids.length > 1 && ` ${ticks.ids.length}`}
        </button>
      </div>
      <div className="toolbar filters">
        <SearchBox label="Search runs" {...filter("q")} />
        <Choice label="Project" options={facets?.projects} {...filter("project")} />
        <Choice label="Branch" options={branches?.sort()} {...filter("branch")} />
        <Choice label="Tag" options={facets?.tags} {...filter("tag")} />
        <Choice label="Hardware" options={facets?.hardware} {...filter("hardware")} />
      </div>
      <ErrorNotice error={compare.error} />
      <PagedList
        noun="run"
        query={runs}
        filters={filters}
        page={page}
        onPage={(to) => void navigate({ search: { ...filters, ticked, page: to } })}
        whenNone={<FirstRun />}
      >
        {(items) => <RunsTable runs={items} total={runs.data?.total} ticks={ticks} />}
      </PagedList>
    </>
  );
}
