import { getRouteApi } from "@tanstack/react-router";
import { useMemo } from "react";
import { Legend } from "../ui/phases";
import { Empty } from "../ui/states";
import { ClockNote } from "./ClockNote";
import { foldLayers, namesALayer } from "./folding";
import { hasPython } from "./python";
import { isTable, type TableName, tableOf } from "./rows";
import { useRun } from "./RunContext";
import { TableTools } from "./TableTools";
import { TimingTable } from "./TimingTable";

const route = getRouteApi("/runs/$runId/$table");

export function TablePage() {
  const { table: name } = route.useParams();
  if (!isTable(name)) return <Empty title="There is no such page" />;
  return <OneTable key={name} name={name} />;
}

function OneTable({ name }: { name: TableName }) {
  const { report, shortened } = useRun();
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) => void navigate({ search: { ...search, ...changes }, replace: true });
  const table = useMemo(() => tableOf(name, report), [name, report]);
  const isLayerSought = namesALayer(search.q ?? "");
  const isUnfolded = search.layers === "each" || isLayerSought;
  const rows = useMemo(() => table.rows(report, isUnfolded), [table, report, isUnfolded]);
  const mayFold = useMemo(
    () => name === "modules" && foldLayers(report.modules).length < report.modules.length,
    [name, report],
  );
  if (!rows.length) {
    return (
      <Empty title={`No ${name} in this run`}>
        <p className="muted">{table.whenEmpty(report)}</p>
      </Empty>
    );
  }
  return (
    <>
      <TableTools table={name} noun={table.title.toLowerCase()} query={search.q} onQuery={(q) => change({ q })}>
        <ClockNote />
        {mayFold && (
          <label>
            <input
              type="checkbox"
              checked={!isUnfolded}
              disabled={isLayerSought}
              onChange={({ target }) => change({ layers: target.checked ? undefined : "each" })}
            />{" "}
            Fold repeated layers
          </label>
        )}
        <Legend phases={["forward", "backward", ...(hasPython(rows) ? ["Python"] : [])]} />
      </TableTools>
      <TimingTable
        table={table}
        rows={rows}
        isWhole={!shortened.some((part) => part === name || (name === "ops" && part === "op_rest"))}
        query={search.q ?? ""}
        sort={search.sort ?? "-total"}
        onSort={(sort) => change({ sort })}
      />
    </>
  );
}
