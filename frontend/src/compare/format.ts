// Formats the changes in a comparison.
import type { Schemas } from "../api/schemas";
import { bytes, count, duration, flops, UNKNOWN } from "../ui/format";
import { placeText, type SourceLocation } from "../ui/Place";

export type Comparison = Schemas["Comparison"];
export type Change = Omit<Schemas["OpChange"], "name">;

export type NamedDelta = Schemas["Delta"] & { name: string; place?: SourceLocation };

export const VERDICTS: Record<Comparison["verdict"], string> = {
  faster: "Faster",
  slower: "Slower",
  no_change: "No change",
  inconclusive: "Inconclusive",
};

export const signed = (us: number) => `${us > 0 ? "+" : ""}${duration(us).replace("-", "−")}`;
export const times = (ratio: number) => (ratio >= 100 ? ratio.toFixed(0) : ratio.toPrecision(3));
/** The server gives a ratio that nothing bounds an interval of over a million times either way. */
export const intervalText = ([low = 0, high = 0]: number[]) =>
  high > 1e12 * low ? "unbounded" : `${times(low)} to ${times(high)}`;
export const stepText = (side: Schemas["Side"]) => (side.is_timed === false ? UNKNOWN : duration(side.step_us));
export const percent = (ratio: number) => `${ratio > 1 ? "+" : "−"}${(100 * Math.abs(ratio - 1)).toFixed(1)}%`;

/** Sort significant changes first, and each kind by size. */
export const significantFirst = (a: Schemas["Delta"], b: Schemas["Delta"]) =>
  Number(b.significant) - Number(a.significant) || Math.abs(b.delta_us) - Math.abs(a.delta_us);

export function countChange({ name, base, new: now }: Schemas["CountChange"]): string {
  const amount = { ops: count, nodes: count, flops, bytes }[name];
  return `${amount(base)} → ${amount(now)}`;
}

/** Return the CSS class for a change. A change within noise is muted. */
export const changeClass = ({ delta_us, significant }: Schemas["Delta"]) =>
  !significant ? "muted" : delta_us > 0 ? "slower" : "faster";

export function changeReason(row: Change): string {
  const isMostlyPython = 2 * (row.python?.delta_us ?? 0) * row.delta_us > row.delta_us ** 2;
  if (isMostlyPython && (row.change === "calls" || row.change === "cost")) return "Python time";
  if (row.change === "calls") return `${count(row.base_calls)} → ${count(row.new_calls)} calls`;
  if (row.change === "none") return row.delta_us ? "within noise" : "";
  return row.change !== "cost" ? row.change : row.base_calls === null ? "" : "cost per call";
}

/**
 * Return the changes by line if both runs have lines, else by op. Remainders are included, so they add up to the step.
 */
export function breakdown({ lines, rest, ops, op_rest, phases }: Comparison): NamedDelta[] {
  if (lines.length) return [...lines.map((row) => ({ ...row, name: placeText(row), place: row })), ...rest];
  return ops.length || op_rest.length ? [...ops, ...op_rest] : phases;
}

export const signedBytes = (delta: number) => `${delta > 0 ? "+" : delta < 0 ? "−" : ""}${bytes(Math.abs(delta))}`;
