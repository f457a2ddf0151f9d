import { useMutation } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useMemo } from "react";
import { download } from "../api/client";
import { SearchBox } from "../ui/filters";
import { Legend } from "../ui/phases";
import { Empty, Problem } from "../ui/states";
import { ClockNote } from "./ClockNote";
import { type Table, TABLES } from "./rows";
import { useRun } from "./RunContext";
import { TimingTable } from "./TimingTable";

const route = getRouteApi("/runs/$runId/$table");

export function TablePage() {
  const { table: name } = route.useParams();
  if (!Object.hasOwn(TABLES, name)) return <Empty title="There is no such page" />;
  return <OneTable key={name} name={name} table={TABLES[name]!} />;
}

function OneTable({ name, table }: { name: string; table: Table }) {
  const { run, report } = useRun();
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) => void navigate({ search: { ...search, ...changes }, replace: true });
  const rows = useMemo(() => table.rows(report), [table, report]);
  const save = useMutation({
    mutationFn: (format: string) =>
      download(`/api/v1/runs/${run.id}/tables/${name}?format=${format}`, `${run.name}-${name}`),
  });
  if (!rows.length) {
    return (
      <Empty title={`No ${name} in this run`}>
        <p className="muted">{table.whenEmpty(report)}</p>
      </Empty>
    );
  }
  return (
    <>
      <div className="toolbar">
        <SearchBox label={`Search ${name}`} value={search.q} onChange={(q) => change({ q })} />
        <ClockNote />
        <Legend phases={["forward", "backward"]} />
        <button onClick={() => save.mutate("csv")}>Export CSV</button>
        <button onClick={() => save.mutate("json")}>Export JSON</button>
      </div>
      <Problem error={save.error} />
      <TimingTable
        table={table}
        rows={rows}
        query={search.q ?? ""}
        sort={search.sort ?? "-total"}
        onSort={(sort) => change({ sort })}
      />
    </>
  );
}
