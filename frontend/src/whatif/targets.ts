// What a run has that can be scaled, and how to word it.
import type { Schemas } from "../api/schemas";
import { FOLDED } from "../report/captions";
import { totalUs } from "../report/timing";
import { shortKernelName } from "../ui/kernelNames";

type Report = Schemas["Report"];

const WHOLE = new Map([
  ["kernels", "All kernels"],
  ["copies", "All copies"],
  ["collectives", "All collectives"],
  ["host", "The host"],
  ["data", "The loader"],
  ["loader", "The loader"],
  ["sync", "All synchronisations"],
]);
const KINDS = new Map([
  ["line", "Line"],
  ["function", "Functions named"],
  ["module", "Module"],
  ["op", "Op"],
  ["range", "Range"],
  ["kernel", "Kernel"],
  ["rank", "Rank"],
]);

/** Return a target in words, and the name that follows them. */
export function describe(target: string): [words: string, name: string] {
  const [prefix = ""] = target.split(":");
  const name = target.slice(prefix.length + 1);
  if (WHOLE.has(target)) return [WHOLE.get(target)!, ""];
  if (prefix === "sync") return ["Synchronisation at", describe(name)[1]];
  return KINDS.has(prefix) ? [KINDS.get(prefix)!, prefix === "kernel" ? shortKernelName(name) : name] : ["", target];
}

export const targetText = (target: string) => describe(target).join(" ").trim();

/** A row that adds up a large table's cheapest rows has no target. */
const named = (kind: string, name: string) => (name.split(".").at(-1) === FOLDED ? undefined : `${kind}:${name}`);

export const lineTarget = ({ file, line }: { file: string; line: number }) => named("line", `${file}:${line}`);
export const functionTarget = (row: { function: string }) => named("function", row.function);
export const opTarget = ({ name }: { name: string }) => named("op", name);
export const rangeTarget = ({ name }: { name: string }) => named("range", name);
export const moduleName = ({ root, path }: { root: string; path: string }) => (path ? `${root}.${path}` : root);
export const moduleTarget = (row: { root: string; path: string }) => named("module", moduleName(row));

/** Return the broad targets that take time in this run, on the critical path or off it. */
export function wholeTargets({ critical_path, kernels, collectives, phases, synchronisations }: Report): string[] {
  const takesTime = (times: Schemas["NamedTime"][], name: string) => times.some((one) => one.name === name && one.us);
  const hasWork = (...kinds: string[]) => kernels.some(({ kind }) => kinds.includes(kind));
  const offered = {
    kernels: takesTime(critical_path, "compute") || hasWork("compute"),
    copies: takesTime(critical_path, "copies") || hasWork("copy", "fill"),
    collectives: takesTime(critical_path, "communication") || hasWork("communication") || collectives.length > 0,
    host: true,
    data: takesTime(critical_path, "data") || takesTime(phases, "data"),
    sync: synchronisations.length > 0,
  };
  return Object.entries(offered).flatMap(([target, isOffered]) => (isOffered ? target : []));
}

export interface Candidate {
  target: string;
  us: number;
  /** More text to search and to show, such as a line's source. */
  detail?: string | null;
}

/** Return every line, function, module, op, range and kernel of the run, costliest first. */
export function candidatesOf(report: Report): Candidate[] {
  const found = new Map<string, Candidate>();
  function add(target: string | null | undefined, us: number, detail?: string | null) {
    if (target && us > 0) found.set(target, { target, detail, us: us + (found.get(target)?.us ?? 0) });
  }
  for (const row of report.lines) add(lineTarget(row), totalUs(row), row.source);
  for (const row of report.functions) add(functionTarget(row), totalUs(row));
  for (const row of report.modules) add(moduleTarget(row), totalUs(row), row.type);
  for (const row of report.ops) add(opTarget(row), totalUs(row));
  // A range inside another of its name is already in that one's time.
  for (const row of report.ranges) if (!row.within.includes(row.name)) add(rangeTarget(row), totalUs(row));
  for (const row of report.kernels) add(named("kernel", row.name), row.us);
  // On a device's clock the tables leave out what only takes the host's time, and they never hold another rank's.
  for (const { target, us } of [...report.critical_lines, ...report.critical_modules, ...report.critical_ops]) {
    if (target && !found.has(target)) add(target, us);
  }
  return [...found.values()].sort((one, other) => other.us - one.us);
}

/** Return the candidates that have every word of the query, in any case. One with just that name comes first. */
export function matching(candidates: Candidate[], query: string): Candidate[] {
  const words = query.toLowerCase().split(/\s+/);
  const isExact = ({ target }: Candidate) => [":", "/"].some((before) => target.endsWith(before + query.trim()));
  const found = candidates.filter(({ target, detail }) => {
    const text = `${target} ${detail ?? ""}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  return found.sort((one, other) => Number(isExact(other)) - Number(isExact(one)));
}
