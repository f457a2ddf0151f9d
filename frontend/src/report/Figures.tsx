import type { Schemas } from "../api/schemas";
import { Figure } from "../ui/Figure";
import { counted, duration, ratio, share, UNKNOWN } from "../ui/format";
import { COMMUNICATION } from "./captions";
import { LineLink } from "./LineLink";
import { useRun } from "./RunContext";

function spread(timesUs: number[]): string {
  if (timesUs.length === 1) return "one step";
  return `median of ${timesUs.length}, ${duration(Math.min(...timesUs))} to ${duration(Math.max(...timesUs))}`;
}

/** The ratio leaves out steps in which a pass stalled, and the phases' means would then contradict it. */
function ratioBasis(ratio: number, backwardUs: number | null, forwardUs: number | null): string {
  const agrees = backwardUs && forwardUs && Math.abs(backwardUs / forwardUs / ratio - 1) < 0.02;
  return agrees
    ? `means of ${duration(backwardUs)} and ${duration(forwardUs)}`
    : "of the steps in which no pass stalled";
}

/** Whether stalls were cut out of the profiled steps, which are then shorter than they were timed. */
function lostStalls({ disturbed, load, mean_us }: Schemas["StepTimes"]): boolean {
  const used = load.filter(({ stage, is_used }) => is_used && stage === "profiled");
  return Boolean(disturbed) && used.reduce((sum, { wall_us }) => sum + wall_us, 0) > 1.1 * mean_us * used.length;
}

export function Figures() {
  const { clock, steps, gradient, phases, lines, functions, ops, rest, collectives, sampling } = useRun().report;
  const phaseUs = (name: string) => phases.find((phase) => phase.name === name)?.us ?? null;
  const rows: (Schemas["LineRow"] | Schemas["FunctionRow"] | Schemas["OpRow"])[] = lines.length
    ? lines
    : sampling && functions.length
      ? functions
      : ops;
  const worst = rows.toSorted((a, b) => b.backward_us - a.backward_us)[0];
  const noBackward = gradient.nodes === 0;
  const communicates = collectives.length > 0 || rest.some(({ name }) => name === COMMUNICATION);
  const included = [clock === "device" && "idle time", communicates && "communication"].filter(Boolean).join(" and ");
  const nodes = gradient.nodes === null ? "" : `; ${counted(gradient.nodes, "node")}`;
  const aboutPhases = included ? `, with ${included}` : nodes;
  return (
    <div className="figures">
      <Figure
        label="Step, no profiler"
        value={duration(steps.unprofiled_median_us)}
        aside={steps.disturbed && steps.unprofiled_us.length ? "in a disturbed run" : undefined}
      >
        {steps.unprofiled_us.length ? spread(steps.unprofiled_us) : "not measured in this run"}
      </Figure>
      <Figure
        label={steps.traced ? "Step, profiled and traced" : "Step, profiled"}
        value={duration(steps.median_us)}
        aside={
          steps.unprofiled_median_us && !steps.disturbed
            ? `${(steps.median_us / steps.unprofiled_median_us).toFixed(2)}× unprofiled`
            : undefined
        }
      >
        {spread(steps.each_us) + (lostStalls(steps) ? ", less their stalls" : "")}
      </Figure>
      <Figure label="Backward against forward" value={noBackward ? "no backward" : ratio(gradient.ratio)}>
        {gradient.ratio !== null && ratioBasis(gradient.ratio, phaseUs("backward"), phaseUs("forward")) + aboutPhases}
      </Figure>
      {worst?.backward_us ? (
        <Figure
          label="Costliest backward"
          value={
            "source" in worst ? <LineLink place={worst} short /> : "function" in worst ? worst.function : worst.name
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
