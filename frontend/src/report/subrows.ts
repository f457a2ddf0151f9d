// The rows that a line or a function opens into, other than its ops.
import { sum } from "d3-array";
import type { Schemas } from "../api/schemas";
import { counted } from "../ui/format";
import { foldLayers } from "./folding";
import { pythonParts } from "./python";
import { NO_TIME, type Row, timing, totalUs } from "./timing";

/** Return a row for each named part of the Python time. There are none if no part has a name. */
export function pythonRows({ python_causes, python_us }: Schemas["LineRow"] | Schemas["FunctionRow"]): Row[] {
  return pythonParts(python_causes, python_us).map(({ name, detail, calls, us }) => ({
    ...NO_TIME,
    name,
    detail: [detail, calls && counted(calls, "call")].filter(Boolean).join(", "),
    python_us: us,
    isPython: true,
  }));
}

/** Return a line's submodules, costliest first, and then the rest of its time. Layers that repeat in `modules` share a row. */
export function submoduleRows(
  line: Schemas["LineRow"],
  submodules: Schemas["SubmoduleRow"][],
  modules: Schemas["ModuleRow"][],
): Row[] {
  const rows = foldLayers(submodules, modules).map(({ root, path, type, layers, ...row }) => ({
    ...timing(row),
    // A layer of a Sequential has only a number for a name.
    name: /^[\d*]/.test(path) ? `${root}.${path}` : path || root,
    detail: layers ? `${layers} × ${type}` : type,
    find: layers ? undefined : `module:${row.name} & line:${line.file}:${line.line}`,
  }));
  const left = (key: "forward_us" | "backward_us" | "python_us") =>
    Math.max((line[key] ?? 0) - sum(rows, (row) => row[key]), 0);
  const rest: Row = {
    ...NO_TIME,
    name: "Outside these submodules",
    forward_us: left("forward_us"),
    backward_us: left("backward_us"),
    python_us: line.python_us === null ? null : left("python_us"),
  };
  return [...rows.sort((a, b) => totalUs(b) - totalUs(a)), ...(totalUs(rest) > 0.01 ? [rest] : [])];
}
