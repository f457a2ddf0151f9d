import type { Schemas } from "../api/schemas";
import { useRun } from "../report/RunContext";
import { count, duration, UNKNOWN } from "../ui/format";
import { Sentence } from "../ui/Panel";

type StepLoad = Schemas["StepLoad"];
/** A column's heading, and its text for a step, which is null where the system does not tell. */
type Column = [heading: string, text: (step: StepLoad) => string | null];

const STAGES = { unprofiled: "No profiler", profiled: "Profiled", detail: "Traced" };
const timed = (us: number | null) => (us === null ? null : duration(us));
const COLUMNS: Column[] = [
  ["Time", (step) => duration(step.wall_us)],
  ["On a core", (step) => duration(step.cpu_us)],
  ["Waiting for a core", (step) => timed(step.core_wait_us)],
  ["Throttled", (step) => timed(step.throttled_us)],
  ["Taken by the hypervisor", (step) => timed(step.stolen_us)],
  ["Others on the GPU", ({ device }) => (device?.other_processes == null ? null : count(device.other_processes))],
  [
    "GPU clock",
    ({ device }) =>
      device?.clock_mhz == null ? null : `${count(device.clock_mhz)} MHz${device.is_throttled ? ", throttled" : ""}`,
  ],
];

function outcome({ is_spoiled, is_used }: StepLoad): string {
  if (is_used) return is_spoiled ? "spoiled, and used" : "used";
  return is_spoiled ? "spoiled, and left out" : "left out";
}

/** Say how other load disturbed the run. It is empty for a run whose steps were not spoiled. */
export function Disturbance() {
  const { steps, warnings, warning_codes } = useRun().report;
  if (!steps.disturbed) return null;
  return (
    <div className="disturbance" role="note" aria-label="Disturbance">
      {warnings
        .filter((_, index) => warning_codes[index] === "disturbed")
        .map((warning) => (
          <p key={warning}>
            <Sentence>{warning}</Sentence>
          </p>
        ))}
      {steps.load.length > 0 && <LoadTable load={steps.load} />}
    </div>
  );
}

function LoadTable({ load }: { load: StepLoad[] }) {
  const columns = COLUMNS.filter(([, text]) => load.some((step) => text(step) !== null));
  return (
    <details>
      <summary>The load in each step</summary>
      <div className="load" tabIndex={0} role="region" aria-label="The load in each step">
        <table>
          <thead>
            <tr>
              <th>Stage</th>
              {columns.map(([heading]) => (
                <th key={heading} className="number">
                  {heading}
                </th>
              ))}
              <th>Outcome</th>
            </tr>
          </thead>
          <tbody>
            {load.map((step, index) => (
              <tr key={index}>
                <td>{STAGES[step.stage]}</td>
                {columns.map(([heading, text]) => (
                  <td key={heading} className="number">
                    {text(step) ?? UNKNOWN}
                  </td>
                ))}
                <td>{outcome(step)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <p>The time on a core is summed over the threads. The wait is that of the thread that waited longest.</p>
    </details>
  );
}
