// Folds numbered modules of one type into one row, as `h.*.attn`.
import type { Schemas } from "../api/client";

type Module = Schemas["ModuleRow"];
const SUMMED = ["calls", "forward_us", "backward_us", "self_forward_us", "self_backward_us"] as const;

const keyOf = (root: string, parts: string[]) => JSON.stringify([root, ...parts]);

/** The containers whose numbered children are several, and all of one type. A Sequential of unlike layers is none. */
function repeating(modules: Module[]): Set<string> {
  const types = new Map<string, string[]>();
  for (const { root, path, type } of modules) {
    const parts = path.split(".");
    if (!/^\d+$/.test(parts.at(-1)!)) continue;
    const key = keyOf(root, parts.slice(0, -1));
    if (!types.get(key)?.push(type)) types.set(key, [type]);
  }
  return new Set([...types].flatMap(([key, all]) => (all.length > 1 && new Set(all).size === 1 ? key : [])));
}

/** `layers` is how many modules a folded row adds up. */
export function foldLayers(modules: Module[]): (Module & { layers?: number })[] {
  const containers = repeating(modules);
  const rows = new Map<string, Module & { layers?: number }>();
  for (const one of modules) {
    const parts = one.path.split(".");
    const isRepeat = (part: string, at: number) =>
      /^\d+$/.test(part) && containers.has(keyOf(one.root, parts.slice(0, at)));
    const folded = parts.map((part, at) => (isRepeat(part, at) ? "*" : part));
    const key = keyOf(one.root, folded);
    const row = rows.get(key);
    if (!row) {
      rows.set(key, { ...one, path: folded.join("."), layers: parts.some(isRepeat) ? 1 : undefined });
      continue;
    }
    for (const field of SUMMED) row[field] = (row[field] ?? 0) + (one[field] ?? 0);
    if (!row.type.split(" or ").includes(one.type)) row.type += ` or ${one.type}`;
    row.layers = (row.layers ?? 1) + 1;
  }
  return [...rows.values()];
}
