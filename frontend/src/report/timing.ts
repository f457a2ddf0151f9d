// The times that every row of the report's timing tables has.
import type { Schemas } from "../api/schemas";
import { share } from "../ui/format";

/** The parts of a sampled row's time that have a column. */
export const SAMPLED_PARTS = [
  ["dispatch_us", "Dispatch"],
  ["gc_us", "GC"],
  ["compile_us", "Compiling"],
] as const;

export type Timing = Pick<
  Schemas["OpRow"],
  | "calls"
  | "forward_us"
  | "backward_us"
  | "python_us"
  | "critical_us"
  | "least_us"
  | "bound"
  | "error_us"
  | (typeof SAMPLED_PARTS)[number][0]
>;
type Place = Pick<Schemas["LineRow"], "file" | "line">;
type Times = Pick<Timing, "forward_us" | "backward_us"> & { python_us?: number | null };

export interface Row extends Timing {
  name: string;
  /** A longer name, by which a search finds the row too. */
  fullName?: string;
  /** Where a function is defined. */
  definedAt?: Place;
  /** The source line that `name` links to. */
  place?: Place;
  /** For a library's line, the user's own line that led to it. */
  calledFrom?: Place | null;
  detail?: string;
  role?: string | null;
  /** The timeline search that finds this row. */
  find?: string;
  /** What `what-if` calls this row. */
  target?: string;
  /** The time that is in none of the children. */
  selfUs?: number;
  /** Whether the row has only Python time, and so no ops. */
  isPython?: boolean;
  children?: Row[];
}

export function timing(row: Timing): Timing {
  return Object.fromEntries(Object.keys(NO_TIME).map((key) => [key, row[key as keyof Timing]])) as Timing;
}

export const NO_TIME: Timing = {
  calls: null,
  forward_us: 0,
  backward_us: 0,
  python_us: null,
  critical_us: null,
  least_us: null,
  bound: null,
  dispatch_us: null,
  gc_us: null,
  compile_us: null,
  error_us: null,
};

export const totalUs = (row: Times) => row.forward_us + row.backward_us + (row.python_us ?? 0);

/** The timeline shows ops, so a row that has only Python time does not link to it. */
export const isOnlyPython = (row: Times) => Boolean(row.python_us) && !row.forward_us && !row.backward_us;

/** Return the parts of a row's bar, keyed by colour name. */
export const barOf = (row: Times) => ({
  forward: row.forward_us,
  backward: row.backward_us,
  python: row.python_us ?? 0,
});

/** Format a row's share of the step, with its uncertainty if the run was sampled. */
export const shareText = (row: Timing, stepUs: number) =>
  share(totalUs(row), stepUs) + (row.error_us ? ` ± ${((100 * row.error_us) / stepUs).toFixed(1)}` : "");
