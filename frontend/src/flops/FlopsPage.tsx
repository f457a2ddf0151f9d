import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { GRAPH_LAUNCH } from "../report/captions";
import { LineLink } from "../report/LineLink";
import { FullPageTable } from "../report/FullPageTable";
import { NotRecorded } from "../report/NotRecorded";
import { useRun } from "../report/RunContext";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { opSearchTerm } from "../timeline/searchTerms";
import { Figure } from "../ui/Figure";
import { count, counted, duration, flops, flopsRate } from "../ui/format";
import { Role } from "../ui/phases";

type Row = Schemas["FlopRow"];

function workColumns(pass: "forward" | "backward", heading: string): Column<Row>[] {
  return [
    numberColumn<Row>(pass, heading, (row) => row[pass].flops, flops, { width: 104 }),
    numberColumn<Row>(`${pass}-time`, "Time", (row) => row[pass].us, duration, { width: 78 }),
    numberColumn<Row>(`${pass}-rate`, "Rate", (row) => row[pass].flops_per_s, flopsRate, { width: 112 }),
  ].map((column) => ({ ...column, show: (row) => row[pass].calls > 0 && column.show!(row) }));
}

const described = (row: Row) => [row.role, row.op, row.shape, row.file && `${row.file}:${row.line}`];
const COLUMNS = [
  textColumn<Row>("op", "Op and input shapes", (row) => described(row).filter(Boolean).join(" "), {
    show: ({ role, op, shape, file, line }) => (
      <>
        {file !== null && line !== null && (
          <code>
            <LineLink place={{ file, line }} short />{" "}
          </code>
        )}
        <Role role={role} />
        <code>{op.replace(/^aten::/, "")}</code>
        <code className="muted aside">{shape}</code>
      </>
    ),
  }),
  textColumn<Row>("dtype", "Type", (row) => row.dtype, { width: 88 }),
  numberColumn<Row>("calls", "Calls", (row) => row.forward.calls || row.backward.calls, count, { width: 64 }),
  ...workColumns("forward", "Forward"),
  ...workColumns("backward", "Backward"),
];

export function FlopsPage() {
  const { flops: totals, flop_ops, clock, roles, shapes } = useRun().report;
  // Only an outermost forward op can be found by its shapes and line. A nested op is searched for by name.
  const uses = useMemo(() => new Set(shapes.map(opSearchTerm)), [shapes]);
  if (!totals || !flop_ops.length) {
    const otherwise = "No matrix product, convolution or attention ran as an op of torch's own.";
    return <NotRecorded title="No FLOPs to count" level="shapes and FLOPs" otherwise={otherwise} />;
  }
  const graphs = roles.find(({ name }) => name === GRAPH_LAUNCH);
  return (
    <>
      {graphs && (
        <p className="notice">Graph launches take {duration(graphs.us)} a step. What they compute is not counted.</p>
      )}
      <div className="figures">
        <Total label="Forward" work={totals.forward} />
        {totals.backward.calls > 0 && <Total label="Backward" work={totals.backward} />}
        {totals.recomputed.calls > 0 && <Total label="Recomputed" work={totals.recomputed} />}
      </div>
      <FullPageTable
        table="flop_ops"
        noun="ops"
        rows={flop_ops}
        columns={COLUMNS}
        firstSort=""
        find={(row) => (uses.has(opSearchTerm(row)) ? opSearchTerm(row) : `name:${row.op}`)}
      >
        <span className="muted grow">
          Products, convolutions and attention per step. A rate is over the {clock} time of these ops alone
        </span>
      </FullPageTable>
    </>
  );
}

function Total({ label, work }: { label: string; work: Schemas["FlopCount"] }) {
  return (
    <Figure label={label} value={flops(work.flops)} aside={work.flops_per_s ? `at ${flopsRate(work.flops_per_s)}` : ""}>
      {counted(work.calls, "call")}
      {work.us !== null && ` in ${duration(work.us)}`}
      {work.uncounted_calls > 0 && `; leaves out ${count(work.uncounted_calls)} whose recorded arguments do not tell`}
    </Figure>
  );
}
