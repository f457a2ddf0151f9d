// Compares each rank with the median rank, for the heat map of a run with many.
import type { Schemas } from "../api/schemas";

type Row = Schemas["RankRow"];

export interface Measure {
  name: string;
  isBytes: boolean;
  median: number;
  valueOf: (row: Row) => number | null;
}

export interface Compared {
  row: Row;
  /** For each measure: the difference from the median, as a share of the median step, or for memory of the median. */
  shares: (number | null)[];
  /** Its largest share in a measure in which it stands out, or 0 if it does in none. */
  standsOutBy: number;
}

/** The shares at which a cell gets the next darker colour. */
export const LEVELS = [0.02, 0.05, 0.1, 0.2];
const LEAST_OUTLIER = 0.05;
// An outlier is also this many median absolute deviations away, so that ranks which all differ are not all outliers.
const DEVIATIONS = 5;

export const levelOf = (share: number) => Math.sign(share) * LEVELS.filter((least) => Math.abs(share) >= least).length;

function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return ((sorted[(sorted.length - 1) >> 1] ?? 0) + (sorted[sorted.length >> 1] ?? 0)) / 2;
}

const known = (values: (number | null)[]) => values.filter((value) => value !== null);

/** Return the measures that some rank has. A rank with device time is described by that, and else by its phases. */
export function measuresOf(rows: Row[]): Measure[] {
  const key = rows.some((row) => row.device_parts.length) ? "device_parts" : "phases";
  const names = [...new Set(rows.flatMap((row) => row[key].map(({ name }) => name)))];
  const wanted: [string, Measure["valueOf"]][] = [
    ["step", (row) => row.step_us],
    ...names.map((name): (typeof wanted)[0] => [name, (row) => row[key].find((it) => it.name === name)?.us ?? null]),
    ["collectives", (row) => row.collective_us],
    ["waiting", (row) => row.wait_us],
    ["peak memory", (row) => row.peak_bytes],
  ];
  return wanted.flatMap(([name, valueOf]) => {
    const values = known(rows.map(valueOf));
    const title = name.replace(/^./, (letter) => letter.toUpperCase());
    return values.some(Boolean)
      ? [{ name: title, valueOf, isBytes: name === "peak memory", median: median(values) }]
      : [];
  });
}

/** Return the ranks with the straggler first, then the outliers, then the others by their largest difference. */
export function outliersFirst(rows: Row[], measures: Measure[], straggler?: number): Compared[] {
  const stepUs = median(rows.map((row) => row.step_us));
  const columns = measures.map((measure) => {
    const whole = measure.isBytes ? measure.median : stepUs;
    const shares = rows
      .map(measure.valueOf)
      .map((it) => (it === null || !whole ? null : (it - measure.median) / whole));
    return { shares, least: Math.max(LEAST_OUTLIER, DEVIATIONS * median(known(shares).map(Math.abs))) };
  });
  const compared = rows.map((row, at) => {
    const shares = columns.map((column) => column.shares[at] ?? null);
    const sizes = shares.map((share) => Math.abs(share ?? 0));
    const standsOutBy = Math.max(0, ...sizes.filter((size, index) => size >= columns[index]!.least));
    return { row, shares, standsOutBy, largest: Math.max(0, ...sizes) };
  });
  const isStraggler = (one: Compared) => Number(one.row.rank === straggler);
  return compared.sort(
    (a, b) => isStraggler(b) - isStraggler(a) || b.standsOutBy - a.standsOutBy || b.largest - a.largest,
  );
}
