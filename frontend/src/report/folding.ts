// Folds numbered modules of one type into one row, as `h.*.attn`.
import { group } from "d3-array";
import type { Schemas } from "../api/schemas";
import { addBounds, leastUs } from "../hardware/bounds";
import type { Timing } from "./timing";

type Module = Schemas["ModuleRow"];
type Layer = Timing & Pick<Module, "root" | "path" | "type"> & Partial<Pick<Module, (typeof SUMMED)[number]>>;
export type Folded<T> = T & { layers?: number };

const SUMMED = [
  "calls",
  "forward_us",
  "backward_us",
  "python_us",
  "critical_us",
  "self_forward_us",
  "self_backward_us",
  "self_python_us",
] as const;

const keyOf = (root: string, parts: string[]) => JSON.stringify([root, ...parts]);

/**
 * Return the containers that have several numbered children, all of one type. A Sequential of mixed layers is not one.
 */
function repeating(modules: Layer[]): Set<string> {
  const numbered = modules.filter(({ path }) => /(^|\.)\d+$/.test(path));
  const containers = group(numbered, ({ root, path }) => keyOf(root, path.split(".").slice(0, -1)));
  const isUniform = (layers: Layer[]) => layers.length > 1 && layers.every(({ type }) => type === layers[0]!.type);
  return new Set([...containers].flatMap(([key, layers]) => (isUniform(layers) ? key : [])));
}

/**
 * Merge repeated layers into one row each. `layers` says how many modules a merged row adds up. If `modules` are only
 * a part of the model, `whole` lists all of it.
 */
export function foldLayers<T extends Layer>(modules: T[], whole: Layer[] = modules): Folded<T>[] {
  const containers = repeating(whole);
  const rows = new Map<string, Folded<T>>();
  for (const one of modules) {
    const parts = one.path.split(".");
    const isRepeat = (part: string, at: number) =>
      /^\d+$/.test(part) && containers.has(keyOf(one.root, parts.slice(0, at)));
    const folded = parts.map((part, at) => (isRepeat(part, at) ? "*" : part));
    const key = keyOf(one.root, folded);
    const row: Folded<Layer> | undefined = rows.get(key);
    if (!row) {
      rows.set(key, { ...one, path: folded.join("."), layers: parts.some(isRepeat) ? 1 : undefined });
      continue;
    }
    for (const field of SUMMED) if (typeof one[field] === "number") row[field] = (row[field] ?? 0) + one[field];
    row.bound = addBounds(row.bound, one.bound);
    row.least_us = row.bound ? leastUs(row.bound) : null;
    if (!row.type.split(" or ").includes(one.type)) row.type += ` or ${one.type}`;
    row.layers = (row.layers ?? 1) + 1;
  }
  return [...rows.values()];
}

/** Return whether a search names a layer by its number, as in `blocks.1`, which no folded row can match. */
export const namesALayer = (query: string) => /\.\d+($|[.\s])|(^|\s)\d+\./.test(query);
