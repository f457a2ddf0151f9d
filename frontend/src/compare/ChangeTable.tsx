import { useNavigate, useSearch } from "@tanstack/react-router";
import { type ReactNode, useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import type { Runs } from "../timeline/ShowInTimeline";
import { duration } from "../ui/format";
import { shortKernelName } from "../ui/kernelNames";
import { type Change, signed, changeClass, changeReason } from "./format";

export type Row = Schemas["Delta"] &
  Partial<Change> & { name: string; label?: ReactNode; find?: string; hasMoved?: boolean };

function deltaColumn(id: string, heading: string, of: (row: Row) => Schemas["Delta"] | undefined): Column<Row> {
  const show = (row: Row) => {
    const delta = of(row);
    return delta && <span className={changeClass(delta)}>{signed(delta.delta_us)}</span>;
  };
  return { id, heading, value: (row) => of(row)?.delta_us ?? null, show };
}

const reason = (row: Row) =>
  row.change ? changeReason(row as Change) : row.significant || !row.delta_us ? "" : "within noise";
const split = (row: Row) =>
  row.change && row.base_calls !== null
    ? `${signed(row.from_calls_us!)} from calls, ${signed(row.from_cost_us!)} from cost per call`
    : undefined;

/** Return the runs to open in the timeline. Both get the same search, so a line that has moved opens only one. */
function runsOf({ change, hasMoved }: Row, ids: string[]): Runs {
  const [runId, other] = change === "removed" ? ids : ids.toReversed();
  return { runId: runId!, other: hasMoved ? undefined : other };
}

/** Rows keep the order in which they are given until a heading is clicked. */
export function ChangeTable({ heading, rows, ids }: { heading: string; rows: Row[]; ids: string[] }) {
  const { q, sort = "" } = useSearch({ strict: false });
  const navigate = useNavigate();
  const hasPython = rows.some((row) => row.python);
  const columns = useMemo(
    () => [
      textColumn<Row>("name", heading, (row) => row.name, {
        show: (row) => row.label ?? <code>{shortKernelName(row.name)}</code>,
      }),
      numberColumn<Row>("base", "Base", (row) => row.base_us, duration),
      numberColumn<Row>("new", "New", (row) => row.new_us, duration),
      { ...deltaColumn("change", "Change", (row) => row), isMain: true },
      deltaColumn("forward", "Forward", (row) => row.forward),
      deltaColumn("backward", "Backward", (row) => row.backward),
      ...(hasPython ? [deltaColumn("python", "Python", (row) => row.python ?? undefined)] : []),
      textColumn<Row>("why", "Why", reason, {
        width: 170,
        show: (row) => (
          <span className={row.significant ? "" : "muted"} title={split(row)}>
            {reason(row)}
          </span>
        ),
      }),
    ],
    [heading, hasPython],
  );
  const onSort = (sort: string) =>
    void navigate({ to: ".", search: (search) => ({ ...search, sort }), replace: true, resetScroll: false });
  return (
    <Table
      label="Changes"
      className="scroll tall"
      rows={rows}
      columns={columns}
      find={({ find }) => find ?? null}
      findIn={(row) => runsOf(row, ids)}
      query={q}
      sort={sort}
      onSort={onSort}
    />
  );
}
