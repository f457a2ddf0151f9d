import type { ReactNode } from "react";
import { join } from "shlex";
import type { Schemas } from "../api/client";
import { Facts } from "../ui/Facts";
import { count, counted, duration, share } from "../ui/format";
import { Swatch } from "../ui/phases";
import { Costliest } from "./Costliest";
import { Figures } from "./Figures";
import { PhaseChart } from "./PhaseChart";
import { useRun } from "./RunContext";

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
            {report.clock === "device" && (
              <span className="muted">Idle time goes to the phase that the host was in</span>
            )}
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

function factsOf(run: Schemas["Run"], { provenance, totals, clock }: Schemas["Report"]): [string, ReactNode][] {
  const { environment, command, git_dirty, step_on } = provenance;
  const versions = ["torch", "cuda", "rocm", "python"].flatMap((key) =>
    environment[key] ? `${key} ${environment[key]}` : [],
  );
  const facts: [string, ReactNode][] = [
    ["Command", command && <code>{join(command)}</code>],
    ["Commit", run.git_commit && <code>{run.git_commit.slice(0, 12) + (git_dirty ? ", with changes" : "")}</code>],
    ["Hardware", run.hardware],
    [
      "Host",
      environment.host &&
        environment.host + (environment.threads ? `, ${counted(Number(environment.threads), "thread")}` : ""),
    ],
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
