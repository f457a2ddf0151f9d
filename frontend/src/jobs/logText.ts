// Reads a job's log. The pattern of a benchmark's progress must match what that prints.

// eslint-disable-next-line no-control-regex
const ANSI_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const BENCH_PROGRESS = /^backspan: (.*)$/gm;

/** Remove ANSI codes, and keep only the last state of a line that a progress bar has rewritten. */
export function plainLog(log: string): string {
  const lines = log.replace(ANSI_CODES, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Return a benchmark's latest progress message. */
export const benchProgress = (log: string) => [...log.matchAll(BENCH_PROGRESS)].at(-1)?.[1];
