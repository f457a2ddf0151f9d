import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { join } from "shlex";
import type { Schemas } from "../api/client";
import { Facts } from "../ui/Facts";
import { count, counted, duration, ratio, share, UNKNOWN } from "../ui/format";
import { Bar, Swatch } from "../ui/phases";
import { ClockNote } from "./ClockNote";
import { LineLink } from "./LineLink";
import { PhaseChart } from "./PhaseChart";
import { TABLES, totalUs } from "./rows";
import { useRun } from "./RunContext";

const TOP_ROWS = 6;

export function Overview() {
  const { run, report } = useRun();
  return (
    <>
      {report.warnings.length > 0 && (
        <ul className="notice warnings" aria-label="Warnings">
          {report.warnings.map((warning) => (
            <li key={warning}>
              {warning.split("`").map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part))}
            </li>
          ))}
        </ul>
      )}
      <Figures />
      <Costliest />
      <div className="columns">
        <section className="panel">
          <header className="toolbar">
            <h2>Phases of each profiled step</h2>
          </header>
          <div className="phases">
            <PhaseChart report={report} />
            <table aria-label="Mean of each phase">
              <tbody>
                {report.phases.map(({ name, us }) => (
                  <tr key={name}>
                    <td>
                      <Swatch phase={name} />
                      {name}
                    </td>
                    <td className="number">{duration(us)}</td>
                    <td className="number muted">{share(us, report.steps.mean_us)}</td>
                  </tr>
                ))}
              </tbody>
            </table>
          </div>
        </section>
        <section className="panel">
          <header className="toolbar">
            <h2>About this run</h2>
          </header>
          <div className="padded stack">
            {run.notes && <p className="notes">{run.notes}</p>}
            <Facts facts={factsOf(run, report)} />
          </div>
        </section>
      </div>
    </>
  );
}

interface FigureProps {
  label: string;
  value: ReactNode;
  aside?: string;
  children: ReactNode;
}

function Figure({ label, value, aside, children }: FigureProps) {
  return (
    <section className="panel padded figure" aria-label={label}>
      <h2>{label}</h2>
      <p className={value === UNKNOWN ? "value muted" : "value"}>
        {value}
        {aside && <small className="muted aside">{aside}</small>}
      </p>
      <p className="muted">{children}</p>
    </section>
  );
}

function spread(timesUs: number[]): string {
  if (timesUs.length === 1) return "one step";
  return `median of ${timesUs.length}, ${duration(Math.min(...timesUs))} to ${duration(Math.max(...timesUs))}`;
}

function Figures() {
  const { steps, gradient, phases, lines, ops } = useRun().report;
  const phaseUs = (name: string) => phases.find((phase) => phase.name === name)?.us ?? null;
  const worst = [...(lines.length ? lines : ops)].sort((a, b) => b.backward_us - a.backward_us)[0];
  const noBackward = gradient.nodes === 0;
  return (
    <div className="figures">
      <Figure label="Step, no profiler" value={duration(steps.unprofiled_median_us)}>
        {steps.unprofiled_us.length ? spread(steps.unprofiled_us) : "not measured in this run"}
      </Figure>
      <Figure
        label={steps.traced ? "Step, profiled and traced" : "Step, profiled"}
        value={duration(steps.median_us)}
        aside={
          steps.unprofiled_median_us
            ? `${(steps.median_us / steps.unprofiled_median_us).toFixed(2)}× unprofiled`
            : undefined
        }
      >
        {spread(steps.each_us)}
      </Figure>
      <Figure label="Backward against forward" value={noBackward ? "no backward" : ratio(gradient.ratio)}>
        {gradient.ratio !== null &&
          `${duration(phaseUs("backward"))} against ${duration(phaseUs("forward"))}; ${counted(gradient.nodes ?? 0, "node")}`}
      </Figure>
      {worst?.backward_us ? (
        <Figure
          label="Costliest backward"
          value={
            "file" in worst ? (
              <LineLink place={worst}>{`${worst.file.split("/").at(-1)}:${worst.line}`}</LineLink>
            ) : (
              worst.name
            )
          }
        >
          {duration(worst.backward_us)}, {share(worst.backward_us, steps.mean_us)} of the step
        </Figure>
      ) : (
        <Figure label="Costliest backward" value={noBackward ? "none" : UNKNOWN}>
          {!noBackward && "no backward work is linked to an op"}
        </Figure>
      )}
    </div>
  );
}

function Costliest() {
  const { run, report } = useRun();
  const name = report.lines.length ? "lines" : "ops";
  const table = TABLES[name]!;
  const rows = table.rows(report).slice(0, TOP_ROWS);
  if (!rows[0]) return null;
  const fullUs = totalUs(rows[0]);
  return (
    <section className="panel">
      <header className="toolbar">
        <h2>Top {name}</h2>
        <ClockNote />
        <Link to="/runs/$runId/$table" params={{ runId: run.id, table: name }}>
          All {name} and the rest of the step
        </Link>
      </header>
      <table className="timings">
        <thead>
          <tr>
            <th>{table.nameHeading}</th>
            {["Forward", "Backward", "Of step"].map((heading) => (
              <th key={heading} className="number">
                {heading}
              </th>
            ))}
            <td className="bars" />
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={row.name}>
              <td title={row.detail ?? row.name}>
                <code>{row.place ? <LineLink place={row.place} /> : row.name}</code>
                <code className="aside">{row.detail}</code>
              </td>
              <td className="number">{duration(row.forward_us)}</td>
              <td className="number">{duration(row.backward_us)}</td>
              <td className="number">{share(totalUs(row), report.steps.mean_us)}</td>
              <td>
                <Bar parts={{ forward: row.forward_us, backward: row.backward_us }} fullUs={fullUs} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}

function factsOf(run: Schemas["Run"], { provenance, totals, clock }: Schemas["Report"]): [string, ReactNode][] {
  const { environment, command, git_dirty, step_on } = provenance;
  const versions = ["torch", "cuda", "rocm", "python"].flatMap((key) =>
    environment[key] ? `${key} ${environment[key]}` : [],
  );
  const facts: [string, ReactNode][] = [
    ["Command", command && <code>{join(command)}</code>],
    ["Commit", run.git_commit && <code>{run.git_commit.slice(0, 12) + (git_dirty ? ", with changes" : "")}</code>],
    ["Hardware", run.hardware],
    ["Host", environment.host && environment.host + (environment.threads ? `, ${environment.threads} threads` : "")],
    ["Versions", versions.join(", ") || null],
    ["Step ends at", step_on],
  ];
  if (clock === "device" && totals.kernel_count !== null) {
    facts.push([
      "Whole recording",
      `${count(totals.kernel_count)} kernels, device busy ${duration(totals.device_busy_us)}`,
    ]);
  }
  return facts;
}
