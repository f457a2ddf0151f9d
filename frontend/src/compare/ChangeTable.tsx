import { useNavigate, useSearch } from "@tanstack/react-router";
import { type ReactNode, useMemo } from "react";
import type { Schemas } from "../api/client";
import { type Column, FlatTable, numberColumn, textColumn } from "../ui/FlatTable";
import { duration } from "../ui/format";
import { type Change, signed, tone, why } from "./words";

export type Row = Schemas["Delta"] & Partial<Change> & { name: string; label?: ReactNode; find?: string };

function deltaColumn(id: string, heading: string, of: (row: Row) => Schemas["Delta"] | undefined): Column<Row> {
  const show = (row: Row) => {
    const delta = of(row);
    return delta && <span className={tone(delta)}>{signed(delta.delta_us)}</span>;
  };
  return { id, heading, value: (row) => of(row)?.delta_us ?? null, show };
}

const reason = (row: Row) => (row.change ? why(row as Change) : row.significant || !row.delta_us ? "" : "within noise");
const split = (row: Row) =>
  row.change && `${signed(row.from_calls_us!)} from calls, ${signed(row.from_cost_us!)} from cost per call`;

/** Rows keep the order in which they are given until a heading is clicked. */
export function ChangeTable({ heading, rows }: { heading: string; rows: Row[] }) {
  const { q, sort = "" } = useSearch({ strict: false });
  const navigate = useNavigate();
  const columns = useMemo(
    () => [
      textColumn<Row>("name", heading, (row) => row.name, { show: (row) => row.label ?? <code>{row.name}</code> }),
      numberColumn<Row>("base", "Base", (row) => row.base_us, duration),
      numberColumn<Row>("new", "New", (row) => row.new_us, duration),
      deltaColumn("change", "Change", (row) => row),
      deltaColumn("forward", "Forward", (row) => row.forward),
      deltaColumn("backward", "Backward", (row) => row.backward),
      textColumn<Row>("why", "Why", reason, {
        width: 170,
        show: (row) => (
          <span className={row.significant ? "" : "muted"} title={split(row)}>
            {reason(row)}
          </span>
        ),
      }),
    ],
    [heading],
  );
  const onSort = (sort: string) =>
    void navigate({ to: ".", search: (search) => ({ ...search, sort }), replace: true, resetScroll: false });
  return (
    <FlatTable
      label="Changes"
      className="scroll tall"
      rows={rows}
      columns={columns}
      find={({ find }) => find ?? null}
      query={q}
      sort={sort}
      onSort={onSort}
    />
  );
}
