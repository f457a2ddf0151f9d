import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { useMemo } from "react";
import { comparisonQuery } from "../api/runQueries";
import { SearchBox, Switch } from "../ui/filters";
import { Panel } from "../ui/Panel";
import { Loaded } from "../ui/states";
import { ChangedWork } from "./ChangedWork";
import { ChangeTable } from "./ChangeTable";
import { MemoryChanges } from "./MemoryChanges";
import { SourceDiff } from "./SourceDiff";
import { Summary } from "./Summary";
import { VIEWS } from "./views";
import { Waterfall } from "./Waterfall";
import type { Comparison } from "./format";

const route = getRouteApi("/compare");

export function TwoRuns({ ids }: { ids: string[] }) {
  const withAllRows = route.useSearch().rows === "all";
  const query = useQuery({ ...comparisonQuery(ids[0]!, ids[1]!, withAllRows), placeholderData: keepPreviousData });
  return (
    <Loaded query={query}>
      {({ comparison, is_whole }) => (
        <>
          <Summary comparison={comparison} />
          <Panel title="From base to new" aside="Mean profiled step. Grey changes are within noise">
            <Waterfall comparison={comparison} />
          </Panel>
          {!is_whole && <LeftOut isLoading={query.isPlaceholderData} />}
          <Changes comparison={comparison} ids={ids} />
          <ChangedWork lines={comparison.lines} />
          <MemoryChanges comparison={comparison} />
        </>
      )}
    </Loaded>
  );
}

function LeftOut({ isLoading }: { isLoading: boolean }) {
  return (
    <p className="notice" role="status">
      These runs have long tables, so rows under 0.05% of the step can be left out. Such a row is missing below, or has
      0 in the run where it is that cheap.{" "}
      {isLoading ? (
        <b>Comparing all rows…</b>
      ) : (
        <Link from="/compare" search={(search) => ({ ...search, rows: "all" })} resetScroll={false}>
          Compare all rows
        </Link>
      )}
    </p>
  );
}

function Changes({ comparison, ids }: { comparison: Comparison; ids: string[] }) {
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) =>
    void navigate({ search: { ...search, ...changes }, replace: true, resetScroll: false });
  const tables = useMemo(
    () => new Map(Object.entries(VIEWS).map(([name, { rows }]) => [name, rows(comparison)])),
    [comparison],
  );
  const offered = [...tables.keys()].filter((name) => tables.get(name)!.length);
  if (comparison.files.length && comparison.lines.length) offered.splice(1, 0, "source");
  const view = offered.find((name) => name === search.view) ?? offered[0]!;
  return (
    <Panel
      title="What changed"
      aside={
        <>
          <Switch
            label="View"
            options={offered}
            value={view}
            onChange={(view) => change({ view, q: undefined, sort: undefined })}
          />
          <span className="muted grow">Per profiled step</span>
          <Link to="/runs/$runId/timeline" params={{ runId: ids[1]! }} search={{ with: `run-${ids[0]}` }}>
            Both timelines
          </Link>
          {view !== "source" && <SearchBox label={`Search ${view}`} value={search.q} onChange={(q) => change({ q })} />}
        </>
      }
    >
      {view === "lines" && !comparison.files.length && (
        <p className="padded muted">At least one of the runs holds no source, so lines are matched by their numbers.</p>
      )}
      {view === "source" ? (
        <SourceDiff comparison={comparison} ids={ids} />
      ) : (
        <ChangeTable key={view} heading={VIEWS[view]!.heading} rows={tables.get(view)!} ids={ids} />
      )}
    </Panel>
  );
}
