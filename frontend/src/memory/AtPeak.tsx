import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { LineLink } from "../report/LineLink";
import { useRun } from "../report/RunContext";
import { isOwnCapture } from "../report/source";
import { numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { lineSearchTerm } from "../timeline/searchTerms";
import { Switch } from "../ui/filters";
import { bytes, count, share } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Swatch } from "../ui/phases";
import { fatalFailure, KIND_TITLES, kindsIn } from "./kinds";

type Row = Schemas["Held"];
const GROUPINGS = ["lines", "functions", "modules", "ops"] as const;
const FIND: Record<(typeof GROUPINGS)[number], (row: Row) => string> = {
  lines: ({ file, line }) => lineSearchTerm({ file: file!, line: line! }),
  functions: ({ name }) => `function:${name}`,
  modules: ({ name }) => `module:${name}`,
  ops: ({ name }) => `op:${name}`,
};

function Holder({ row: { name, file, line, is_rest, source } }: { row: Row }) {
  if (is_rest) return name;
  if (file === null || line === null) return <code>{name}</code>;
  return (
    <>
      <code>
        <LineLink place={{ file, line }} short />
      </code>
      <code className="muted aside">{source ?? name}</code>
    </>
  );
}

const columnsOf = (totalBytes: number, isOneKind: boolean) => [
  textColumn<Row>("name", "Held for", ({ name, file, line }) => (file ? `${file}:${line} ${name}` : name), {
    show: (row) => <Holder row={row} />,
  }),
  ...(isOneKind ? [] : [numberColumn<Row>("blocks", "Blocks", (row) => row.blocks, count)]),
  numberColumn<Row>("bytes", "Size", (row) => row.bytes, bytes),
  numberColumn<Row>(
    "share",
    "Of all",
    (row) => row.bytes,
    (size) => share(size, totalBytes),
  ),
];

function only(rows: Row[], kind: string | undefined): Row[] {
  if (!kind) return rows;
  const own = rows.filter((row) => row.kinds[kind]);
  return own
    .map((row) => ({ ...row, bytes: row.kinds[kind]!, kinds: { [kind]: row.kinds[kind]! } }))
    .sort((a, b) => b.bytes - a.bytes);
}

const parts = ({ kinds, bytes }: Row) =>
  kindsIn(kinds).length ? Object.fromEntries(kindsIn(kinds).map((kind) => [kind, kinds[kind]!])) : { unknown: bytes };

interface Props {
  pool: Schemas["MemoryPool"];
  by: string | undefined;
  kind: string | undefined;
  onChange: (changes: { by?: string; kind?: string }) => void;
}

export function AtPeak({ pool, by, kind: wanted, onChange }: Props) {
  const { report } = useRun();
  const hasTimeline = report.steps.count > 0 && pool.time_us.length > 0;
  const failure = fatalFailure(pool);
  const alive = failure ? failure.alive : pool.at_peak;
  const title = failure ? "Alive when memory ran out" : "Alive at the peak";
  const totalBytes = failure?.allocated_bytes ?? pool.peak_bytes;
  const offered = GROUPINGS.filter((name) => alive?.[name]);
  const grouping = offered.find((name) => name === by) ?? offered[0];
  const kind = kindsIn(alive?.kinds ?? {}).find((one) => one === wanted);
  const columns = useMemo(() => columnsOf(totalBytes, Boolean(kind)), [totalBytes, kind]);
  const rows = useMemo(() => only((grouping && alive?.[grouping]) ?? [], kind), [alive, grouping, kind]);
  if (!alive || !grouping) {
    return (
      <Panel title={title}>
        <p className="padded muted">
          Unknown:{" "}
          {failure
            ? "the tensors could not be counted in time."
            : "this version of torch did not record the addresses of allocations."}
        </p>
      </Panel>
    );
  }
  return (
    <Panel
      title={title}
      aside={
        <>
          <span className="muted grow">
            {isOwnCapture(report) && "A gradient, and a weight's state, go to the forward line that uses the weight"}
          </span>
          <Switch label="Group by" options={offered} value={grouping} onChange={(by) => onChange({ by })} />
        </>
      }
    >
      <div className="toolbar padded kinds" role="group" aria-label="Kind">
        {kindsIn(alive.kinds).map((one) => (
          <button
            key={one}
            aria-pressed={one === kind}
            onClick={() => onChange({ kind: one === kind ? undefined : one })}
          >
            <Swatch phase={one} />
            {KIND_TITLES[one]} <b>{bytes(alive.kinds[one]!)}</b>
          </button>
        ))}
      </div>
      <Table
        label={title}
        className="scroll short"
        rows={rows}
        columns={columns}
        find={hasTimeline ? (row) => (row.is_rest ? null : FIND[grouping](row)) : undefined}
        bar={parts}
      />
    </Panel>
  );
}
