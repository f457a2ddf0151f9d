import type { Layout } from "./sections";
import type { TimeWindow } from "./window";

/**
 * Return the step that a window shows, counted from 0. Where a device lags, steps overlap, and the middle of one lies
 * in the host's next. So the step that the user last went to stays current while the window is around it.
 */
export function stepInView({ step_start_ns, step_end_ns }: Layout, { fromNs, toNs }: TimeWindow, last: number): number {
  const middleNs = (fromNs + toNs) / 2;
  const [startNs = NaN, endNs = NaN] = [step_start_ns[last], step_end_ns[last]];
  if (fromNs <= startNs && startNs <= middleNs && middleNs <= endNs && endNs <= toNs) return last;
  return Math.max(
    step_start_ns.findLastIndex((ns) => ns <= middleNs),
    0,
  );
}
