import { sum } from "d3-array";
import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { headroomColumn } from "../hardware/headroomColumn";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { naturalKey } from "../table/rowModel";
import { type Sorting, Table } from "../table/Table";
import { count, duration, share } from "../ui/format";
import { Role } from "../ui/phases";
import { NameAndPlace, placeText } from "../ui/Place";
import { onPathColumn } from "../whatif/onPathColumn";
import { CalledFrom, LineLink } from "./LineLink";
import { hasPython } from "./python";
import type { TableSpec } from "./rows";
import { useRun } from "./RunContext";
import { barOf, type Row, SAMPLED_PARTS, shareText, totalUs } from "./timing";

interface Props extends Sorting {
  table: TableSpec;
  rows: Row[];
  query: string;
  /** Whether all rows have loaded. Until then they do not add up to the step. */
  isWhole: boolean;
}

const childrenOf = (row: Row) => row.children;
const searchText = ({ name, fullName = name, detail, definedAt }: Row) =>
  [fullName, detail, definedAt && placeText(definedAt)].filter(Boolean).join(" ");

/** The forward, backward and Python time of each line, function, op, module or range. */
export function TimingTable({ table, rows, query, isWhole, sort, onSort }: Props) {
  const { report } = useRun();
  const isSampled = report.sampling !== null;
  const columns = useMemo(() => columnsOf(table, rows, report), [table, rows, report]);
  const isCrowded = columns.some(({ id }) => ["python", "path", "headroom"].includes(id));
  return (
    <Table
      {...{ rows, columns, query, sort, onSort }}
      label={table.title}
      className={`panel scroll${isSampled ? " sampled" : isCrowded ? " crowded" : ""}`}
      nesting={{ childrenOf, nameOf: (row) => row.name, startsExpanded: table.isTree }}
      bar={barOf}
      isBarNarrow={false}
      find={(row) => row.find}
      footer={!query && isWhole && <Remainders table={table} rows={rows} columns={columns} />}
    />
  );
}

function columnsOf(
  { nameHeading, callsHeading, isTree }: TableSpec,
  rows: Row[],
  report: Schemas["Report"],
): Column<Row>[] {
  const { sampling, steps } = report;
  const time = (id: string, heading: string, us: (row: Row) => number | null) =>
    numberColumn(id, heading, us, duration);
  const shownIf = (has: (row: Row) => boolean, column: Column<Row>) => ({
    ...column,
    show: (row: Row) => has(row) && column.show!(row),
  });
  const hasOps = (row: Row) => !row.isPython;
  return [
    textColumn<Row>("name", nameHeading, searchText, {
      sortKey: (row) => naturalKey(row.name),
      show: ({ name, place, role, detail, calledFrom, definedAt }) => (
        <>
          {definedAt ? (
            <NameAndPlace name={name} place={definedAt} />
          ) : (
            <code>{place ? <LineLink place={place} /> : name}</code>
          )}
          <Role role={role} />
          <CalledFrom place={calledFrom} />
          {detail && <code className="muted aside">{detail}</code>}
        </>
      ),
    }),
    ...(sampling
      ? SAMPLED_PARTS.map(([key, heading]) => time(heading.toLowerCase(), heading, (row) => row[key]))
      : [
          shownIf(
            (row) => row.calls !== null,
            numberColumn<Row>("calls", callsHeading, (row) => row.calls, count),
          ),
        ]),
    shownIf(
      hasOps,
      time("forward", "Forward", (row) => row.forward_us),
    ),
    shownIf(
      hasOps,
      time("backward", "Backward", (row) => row.backward_us),
    ),
    ...(hasPython(rows)
      ? [
          shownIf(
            (row) => hasPython([row]),
            time("python", "Python", (row) => row.python_us),
          ),
        ]
      : []),
    ...(isTree ? [time("self", "Self", (row) => row.selfUs ?? 0)] : []),
    {
      id: "total",
      heading: "Total",
      isMain: true,
      value: totalUs,
      show: (row) => <span className="strong">{duration(totalUs(row))}</span>,
    },
    {
      id: "share",
      heading: "Of step",
      value: totalUs,
      show: (row) => shareText(row, steps.mean_us),
      isSortable: false,
    },
    ...(rows.some((row) => typeof row.critical_us === "number") ? [onPathColumn(report)] : []),
    ...(rows.some((row) => typeof row.least_us === "number") ? [headroomColumn<Row>()] : []),
  ];
}

/** Show the time that belongs to no row, and then the total, which equals the step. */
function Remainders({ table, rows, columns }: { table: TableSpec; rows: Row[]; columns: Column<Row>[] }) {
  const { report } = useRun();
  const rest = table.rest(report);
  const span = columns.findIndex(({ id }) => id === "total");
  const sumUs = sum(rows, totalUs) + sum(rest, ({ us }) => us);
  return (
    <tfoot className="sum">
      {[...rest, { name: "Whole step", us: sumUs }].map(({ name, us }) => (
        <tr key={name}>
          <td colSpan={span}>
            <span>{name}</span>
          </td>
          <td className="number main">{duration(us)}</td>
          <td className="number">{share(us, report.steps.mean_us)}</td>
          <td colSpan={columns.length - span} />
        </tr>
      ))}
    </tfoot>
  );
}
