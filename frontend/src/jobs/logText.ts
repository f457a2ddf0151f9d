// Reads a job's log. The last two patterns must match what the benchmark and the worker print.

// eslint-disable-next-line no-control-regex
const ANSI_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const BENCH_PROGRESS = /^backspan: (.*)$/gm;
const PROCESS_START = /\[Process \d+ of \d+: (the edit|the original)\]\n/g;

/** Remove ANSI codes, and keep only the last state of a line that a progress bar has rewritten. */
export function plainLog(log: string): string {
  const lines = log.replace(ANSI_CODES, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Return a benchmark's latest progress message. */
export const benchProgress = (log: string) => [...log.matchAll(BENCH_PROGRESS)].at(-1)?.[1];

/** Return the variant that a rerun started last. */
export const latestVariant = (log: string) => [...log.matchAll(PROCESS_START)].at(-1)?.[1];
