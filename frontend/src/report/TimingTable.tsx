import { useMemo, useState } from "react";
import { ShowInTimeline } from "../timeline/ShowInTimeline";
import { count, duration, share } from "../ui/format";
import { Bar, Role } from "../ui/phases";
import { SortHeading, type Sorting, VirtualBody } from "../ui/tableParts";
import { LineLink } from "./LineLink";
import { type Row, SAMPLED_PARTS, shareText, type Table, totalUs } from "./rows";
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

const nameKeys = new WeakMap<Row, string>();

/** Line 9 comes before line 10. A collator does the same, but takes a second over 50,000 rows. */
function nameKey(row: Row): string {
  let key = nameKeys.get(row);
  if (key === undefined)
    nameKeys.set(row, (key = row.name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"))));
  return key;
}

function compareNames(one: Row, other: Row): number {
  const [a, b] = [nameKey(one), nameKey(other)];
  return a < b ? -1 : a > b ? 1 : 0;
}

interface Column {
  id: string;
  heading: string;
  compare: (one: Row, other: Row) => number;
}

function columnsOf({ nameHeading, callsHeading, isTree }: Table, isSampled: boolean): Column[] {
  const numeric = (id: string, heading: string, of: (row: Row) => number): Column => ({
    id,
    heading,
    compare: (one, other) => of(one) - of(other),
  });
  return [
    { id: "name", heading: nameHeading, compare: compareNames },
    ...(isSampled
      ? SAMPLED_PARTS.map(([key, heading]) => numeric(heading.toLowerCase(), heading, (row) => row[key] ?? 0))
      : [numeric("calls", callsHeading, (row) => row.calls ?? 0)]),
    numeric("forward", "Forward", (row) => row.forward_us),
    numeric("backward", "Backward", (row) => row.backward_us),
    ...(isTree ? [numeric("self", "Self", (row) => row.selfUs ?? 0)] : []),
    numeric("total", "Total", totalUs),
  ];
}

interface Listed {
  row: Row;
  depth: number;
  isOpen: boolean;
}

/** Each open row is followed by its children. */
function listed(rows: Row[], isOpen: (row: Row) => boolean, compare?: Column["compare"]): Listed[] {
  const found: Listed[] = [];
  const visit = (rows: Row[], depth: number) => {
    for (const row of compare ? rows.toSorted(compare) : rows) {
      found.push({ row, depth, isOpen: isOpen(row) });
      if (row.children && isOpen(row)) visit(row.children, depth + 1);
    }
  };
  visit(rows, 0);
  return found;
}

export function TimingTable({ table, rows, query, sort, onSort }: Props) {
  const isSampled = useRun().report.sampling !== null;
  const columns = useMemo(() => columnsOf(table, isSampled), [table, isSampled]);
  const [data, leading] = useMemo(() => {
    const leading = new Set<Row>();
    return [matching(rows, query.toLowerCase().split(/\s+/), leading), leading];
  }, [rows, query]);
  // Rows that the reader has opened or closed, for this search.
  const [toggled, setToggled] = useState({ data, open: new Map<Row, boolean>() });
  const open = toggled.data === data ? toggled.open : undefined;
  const toggle = ({ row, isOpen }: Listed) => setToggled({ data, open: new Map(open).set(row, !isOpen) });
  const visible = useMemo(() => {
    const column = columns.find(({ id }) => id === sort.replace(/^-/, ""));
    const sign = sort.startsWith("-") ? -1 : 1;
    const isOpen = (row: Row) => open?.get(row) ?? (table.isTree || leading.has(row));
    return listed(data, isOpen, column && ((one, other) => sign * column.compare(one, other)));
  }, [data, leading, open, table, columns, sort]);
  const [scroller, setScroller] = useState<HTMLElement | null>(null);
  const fullUs = useMemo(() => rows.reduce((most, row) => Math.max(most, totalUs(row)), 0), [rows]);

  return (
    <div ref={setScroller} className="panel scroll">
      <table className={isSampled ? "timings sampled" : "timings"}>
        <thead>
          <tr>
            {columns.map(({ id, heading }) => (
              <SortHeading key={id} id={id} isText={id === "name"} sort={sort} onSort={onSort}>
                {heading}
              </SortHeading>
            ))}
            <th className="number">Of step</th>
            <td className="bars" />
            <td className="jump" />
          </tr>
        </thead>
        <VirtualBody scroller={scroller} count={visible.length} columns={columns.length + 3} query={query} sort={sort}>
          {(index) => <TimingRow shown={visible[index]!} fullUs={fullUs} onToggle={toggle} />}
        </VirtualBody>
        {!query && <Remainders table={table} rows={rows} span={columns.length - 1} />}
      </table>
    </div>
  );
}

function TimingRow({ shown, fullUs, onToggle }: { shown: Listed; fullUs: number; onToggle: (shown: Listed) => void }) {
  const { name, place, find, detail, role, calls, forward_us, backward_us, selfUs, children } = shown.row;
  const { steps, sampling } = useRun().report;
  return (
    <tr>
      <td title={`${name} ${detail ?? ""}`} style={{ paddingLeft: 6 + shown.depth * INDENT_PX }}>
        {children?.length ? (
          <button
            className="twist"
            aria-label={`Rows inside ${name}`}
            aria-expanded={shown.isOpen}
            onClick={() => onToggle(shown)}
          />
        ) : (
          <span className="twist" />
        )}
        <code>{place ? <LineLink place={place}>{name}</LineLink> : name}</code>
        <Role role={role} />
        {detail && <code className="muted aside">{detail}</code>}
      </td>
      {sampling ? (
        SAMPLED_PARTS.map(([key]) => (
          <td key={key} className={shown.row[key] ? "number" : "number muted"}>
            {duration(shown.row[key])}
          </td>
        ))
      ) : (
        <td className="number">{count(calls)}</td>
      )}
      {[forward_us, backward_us, ...(selfUs === undefined ? [] : [selfUs])].map((us, index) => (
        <td key={index} className={us ? "number" : "number muted"}>
          {duration(us)}
        </td>
      ))}
      <td className="number strong">{duration(forward_us + backward_us)}</td>
      <td className="number">{shareText(shown.row, steps.mean_us)}</td>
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
