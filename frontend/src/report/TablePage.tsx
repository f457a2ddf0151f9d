import { getRouteApi } from "@tanstack/react-router";
import { useMemo } from "react";
import { Legend } from "../ui/phases";
import { Empty } from "../ui/states";
import { ClockNote } from "./ClockNote";
import { type Table, TABLES } from "./rows";
import { useRun } from "./RunContext";
import { TableTools } from "./TableTools";
import { TimingTable } from "./TimingTable";

const route = getRouteApi("/runs/$runId/$table");

export function TablePage() {
  const { table: name } = route.useParams();
  if (!Object.hasOwn(TABLES, name)) return <Empty title="There is no such page" />;
  return <OneTable key={name} name={name} table={TABLES[name]!} />;
}

function OneTable({ name, table }: { name: string; table: Table }) {
  const { report } = useRun();
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) => void navigate({ search: { ...search, ...changes }, replace: true });
  const rows = useMemo(() => table.rows(report), [table, report]);
  if (!rows.length) {
    return (
      <Empty title={`No ${name} in this run`}>
        <p className="muted">{table.whenEmpty(report)}</p>
      </Empty>
    );
  }
  return (
    <>
      <TableTools table={name} noun={name} query={search.q} onQuery={(q) => change({ q })}>
        <ClockNote />
        <Legend phases={["forward", "backward"]} />
      </TableTools>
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
