import type { ReactNode } from "react";
import type { Schemas } from "../api/schemas";
import { AccountBar } from "../hardware/AccountBar";
import { BoundTable } from "../hardware/BoundTable";
import { LineLink } from "../report/LineLink";
import { hasPython } from "../report/python";
import { shapeText } from "../report/rows";
import { useRun } from "../report/RunContext";
import { isOnlyPython, SAMPLED_PARTS, shareText } from "../report/timing";
import { EditLink } from "../rerun/EditLink";
import { lineSearchTerm, opSearchTerm } from "../timeline/searchTerms";
import { ShowInTimeline } from "../timeline/ShowInTimeline";
import { Facts } from "../ui/Facts";
import { bytes, count, duration } from "../ui/format";
import { lineTarget } from "../whatif/targets";
import { WhatIfLink } from "../whatif/WhatIfLink";
import { InPhases, LibraryLines, PythonCauses, Submodules } from "./LineParts";

type LineRow = Schemas["LineRow"];

export function LineDetails({ row, file, line }: { row?: LineRow; file: string; line?: number }) {
  const { run, report } = useRun();
  const called = report.lines.filter(({ called_from }) => called_from?.file === file && called_from.line === line);
  const inPhases = report.phase_lines.filter((one) => one.file === file && one.line === line);
  const target = row && report.critical_path.length > 0 && lineTarget(row);
  return (
    <section className="panel" aria-label="Selected line">
      <header className="toolbar">
        <h2>Line {line}</h2>
        <span className="grow clip">
          {row && (
            <code className="muted" title={row.function}>
              in {row.function}
            </code>
          )}
        </span>
        {target && <WhatIfLink target={target} />}
        {row && !run.is_pruned && !isOnlyPython(row) && (
          <ShowInTimeline q={lineSearchTerm(row)}>Show in timeline</ShowInTimeline>
        )}
      </header>
      {row ? (
        <>
          <Summary row={row} />
          <PythonCauses row={row} />
          {row.bound && <BoundTable bound={row.bound} row={row} />}
          <Submodules row={row} />
          <Ops row={row} />
        </>
      ) : (
        !inPhases.length && (
          <p className="padded muted">No time is charged to this line{called.length > 0 && " itself"}.</p>
        )
      )}
      <InPhases rows={inPhases} />
      <LibraryLines rows={called} />
    </section>
  );
}

function Summary({ row }: { row: LineRow }) {
  const { steps, sampling, memory, ranks } = useRun().report;
  const facts: [string, ReactNode][] = [
    ["Forward", duration(row.forward_us)],
    ["Backward", duration(row.backward_us)],
  ];
  if (hasPython([row])) facts.push(["Python", duration(row.python_us)]);
  facts.push(["Of the step", shareText(row, steps.mean_us)]);
  if (typeof row.critical_us === "number")
    facts.push([ranks.length > 1 ? "On path on this rank" : "On path", duration(row.critical_us)]);
  if (sampling) for (const [key, heading] of SAMPLED_PARTS) facts.push([heading, duration(row[key])]);
  else if (!isOnlyPython(row))
    facts.push(["Forward allocates", bytes(row.allocated_bytes)], ["Saved for backward", bytes(row.saved_bytes)]);
  if (row.peak_bytes)
    facts.push([`At the peak${memory[0]?.includes_earlier ? "" : " of new memory"}`, bytes(row.peak_bytes)]);
  if (row.called_from)
    facts.push([
      "Called from",
      <code>
        <LineLink place={row.called_from} />
      </code>,
    ]);
  return (
    <div className="padded stack">
      <Facts facts={facts} />
      {row.account && <AccountBar account={row.account} />}
      <EditLink file={row.file} line={row.line} className="button">
        Edit this line and rerun
      </EditLink>
    </div>
  );
}

function Ops({ row }: { row: LineRow }) {
  const { shapes, sampling } = useRun().report;
  const ops = shapes.filter(({ file, line }) => file === row.file && line === row.line);
  if (!ops.length) return null;
  return (
    <table className="line-ops">
      <thead>
        <tr>
          <th>{sampling ? "Rule" : "Op and input shapes"}</th>
          {!sampling && <th className="number">Calls</th>}
          <th className="number">Forward</th>
          <th className="number">Backward</th>
        </tr>
      </thead>
      <tbody>
        {ops.map((op, index) => (
          <tr key={index}>
            <td>
              <code>
                <ShowInTimeline q={opSearchTerm(op)}>{op.op}</ShowInTimeline>
              </code>
              {!sampling && <code className="muted">{shapeText(op)}</code>}
            </td>
            {!sampling && <td className="number">{count(op.calls)}</td>}
            <td className="number">{duration(op.forward_us)}</td>
            <td className="number">{duration(op.backward_us)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
