import {
  type ColumnDef,
  type ExpandedState,
  getCoreRowModel,
  getExpandedRowModel,
  getSortedRowModel,
  type Row as TableRow,
  useReactTable,
} from "@tanstack/react-table";
import { useMemo, useState } from "react";
import { ShowInTimeline } from "../timeline/ShowInTimeline";
import { count, duration, share } from "../ui/format";
import { Bar, Role } from "../ui/phases";
import { SortHeading, type Sorting, VirtualBody } from "../ui/tableParts";
import { LineLink } from "./LineLink";
import { type Row, type Table, totalUs } from "./rows";
import { useRun } from "./RunContext";

const INDENT_PX = 18;

interface Props extends Sorting {
  table: Table;
  rows: Row[];
  query: string;
}

/** The rows that match, with all their children, and the ancestors that lead to them. */
function matching(rows: Row[], words: string[], leading: Set<Row>): Row[] {
  return rows.flatMap((row) => {
    const text = `${row.name} ${row.detail ?? ""}`.toLowerCase();
    if (words.every((word) => text.includes(word))) return [row];
    const narrowed = { ...row, children: matching(row.children ?? [], words, leading) };
    leading.add(narrowed);
    return narrowed.children.length ? [narrowed] : [];
  });
}

function columnsOf({ nameHeading, callsHeading, isTree }: Table): ColumnDef<Row>[] {
  const numeric = (id: string, header: string, accessorFn: (row: Row) => number | undefined): ColumnDef<Row> => ({
    id,
    header,
    accessorFn,
    sortingFn: "basic",
  });
  return [
    { id: "name", header: nameHeading, accessorFn: (row) => row.name, sortingFn: "alphanumeric" },
    numeric("calls", callsHeading, (row) => row.calls),
    numeric("forward", "Forward", (row) => row.forward_us),
    numeric("backward", "Backward", (row) => row.backward_us),
    ...(isTree ? [numeric("self", "Self", (row) => row.selfUs)] : []),
    numeric("total", "Total", totalUs),
  ];
}

export function TimingTable({ table, rows, query, sort, onSort }: Props) {
  const columns = useMemo(() => columnsOf(table), [table]);
  const [data, leading] = useMemo(() => {
    const leading = new Set<Row>();
    return [matching(rows, query.toLowerCase().split(/\s+/), leading), leading];
  }, [rows, query]);
  const sorting = useMemo(
    () =>
      [{ id: sort.replace(/^-/, ""), desc: sort.startsWith("-") }].filter(({ id }) => columns.some((c) => c.id === id)),
    [sort, columns],
  );
  // Rows that the reader has opened or closed, for this search.
  const [toggled, setToggled] = useState({ data, open: {} });
  const expanded = useMemo<ExpandedState>(() => {
    const open: Record<string, boolean> = {};
    const visit = (row: Row, id: string) => {
      open[id] = table.isTree || leading.has(row);
      if (open[id]) row.children?.forEach((child, index) => visit(child, `${id}.${index}`));
    };
    data.forEach((row, index) => visit(row, String(index)));
    return { ...open, ...(toggled.data === data && toggled.open) };
  }, [data, leading, table, toggled]);
  const toggle = (row: TableRow<Row>) =>
    setToggled({ data, open: { ...(toggled.data === data && toggled.open), [row.id]: !row.getIsExpanded() } });

  const model = useReactTable({
    data,
    columns,
    state: { sorting, expanded },
    getSubRows: (row) => row.children,
    getCoreRowModel: getCoreRowModel(),
    getSortedRowModel: getSortedRowModel(),
    getExpandedRowModel: getExpandedRowModel(),
    autoResetAll: false,
  });
  const visible = model.getRowModel().rows;
  const [scroller, setScroller] = useState<HTMLElement | null>(null);
  const fullUs = useMemo(() => rows.reduce((most, row) => Math.max(most, totalUs(row)), 0), [rows]);

  return (
    <div ref={setScroller} className="panel scroll">
      <table className="timings">
        <thead>
          <tr>
            {columns.map(({ id, header }) => (
              <SortHeading key={id} id={id!} isText={id === "name"} sort={sort} onSort={onSort}>
                {header as string}
              </SortHeading>
            ))}
            <th className="number">Of step</th>
            <td className="bars" />
            <td className="jump" />
          </tr>
        </thead>
        <VirtualBody scroller={scroller} count={visible.length} columns={columns.length + 3} query={query}>
          {(index) => <TimingRow key={visible[index]!.id} row={visible[index]!} fullUs={fullUs} onToggle={toggle} />}
        </VirtualBody>
        {!query && <Remainders table={table} rows={rows} span={columns.length - 1} />}
      </table>
    </div>
  );
}

function TimingRow({
  row,
  fullUs,
  onToggle,
}: {
  row: TableRow<Row>;
  fullUs: number;
  onToggle: (row: TableRow<Row>) => void;
}) {
  const { name, place, find, detail, role, calls, forward_us, backward_us, selfUs } = row.original;
  const stepUs = useRun().report.steps.mean_us;
  return (
    <tr>
      <td title={`${name} ${detail ?? ""}`} style={{ paddingLeft: 6 + row.depth * INDENT_PX }}>
        {row.getCanExpand() ? (
          <button
            className="twist"
            aria-label={`Rows inside ${name}`}
            aria-expanded={row.getIsExpanded()}
            onClick={() => onToggle(row)}
          />
        ) : (
          <span className="twist" />
        )}
        <code>{place ? <LineLink place={place}>{name}</LineLink> : name}</code>
        <Role role={role} />
        {detail && <code className="muted aside">{detail}</code>}
      </td>
      <td className="number">{count(calls)}</td>
      {[forward_us, backward_us, ...(selfUs === undefined ? [] : [selfUs])].map((us, index) => (
        <td key={index} className={us ? "number" : "number muted"}>
          {duration(us)}
        </td>
      ))}
      <td className="number strong">{duration(forward_us + backward_us)}</td>
      <td className="number">{share(forward_us + backward_us, stepUs)}</td>
      <td>
        <Bar parts={{ forward: forward_us, backward: backward_us }} fullUs={fullUs} />
      </td>
      <td className="jump">
        <ShowInTimeline q={find} />
      </td>
    </tr>
  );
}

/** What the table has no row for, and the sum of everything, which is the step. */
function Remainders({ table, rows, span }: { table: Table; rows: Row[]; span: number }) {
  const { report } = useRun();
  const rest = table.rest(report);
  const sumUs = [...rows.map(totalUs), ...rest.map(({ us }) => us)].reduce((sum, us) => sum + us, 0);
  return (
    <tfoot className="sum">
      {[...rest, { name: "Whole step", us: sumUs }].map(({ name, us }) => (
        <tr key={name}>
          <td colSpan={span}>{name}</td>
          <td className="number">{duration(us)}</td>
          <td className="number">{share(us, report.steps.mean_us)}</td>
          <td colSpan={2} />
        </tr>
      ))}
    </tfoot>
  );
}
