// The critical path by line, module or op.
import type { Schemas } from "../api/schemas";
import { TABLES } from "../report/rows";
import { totalUs } from "../report/timing";
import { functionTarget, lineTarget, moduleName, moduleTarget, opTarget } from "./targets";

type Report = Schemas["Report"];
export type PathRow = Schemas["PathRow"];
export const GROUPING_TITLES = { line: "Line", function: "Function", module: "Module", op: "Op" };
export type Grouping = keyof typeof GROUPING_TITLES;

/** Return whether a device, a loader's workers or another rank ran beside the host. If not, all is on the path. */
export const isParallel = ({ critical_ops }: Report) => critical_ops.length > 0;

export function groupingsOf(report: Report): Grouping[] {
  const [places, modules] = isParallel(report)
    ? [report.critical_lines, report.critical_modules]
    : [report.functions, report.modules];
  const place = report.attribution === "line" ? "line" : "function";
  return [...(places.length ? [place] : []), ...(modules.length ? ["module"] : []), "op"] as Grouping[];
}

/** Return rows that add up to the step, costliest first. */
export function pathRowsOf(report: Report, by: Grouping): PathRow[] {
  if (isParallel(report)) {
    return by === "op" ? report.critical_ops : by === "module" ? report.critical_modules : report.critical_lines;
  }
  const rest = TABLES[`${by}s`].rest(report).map(({ name, us }) => rowOf(name, undefined, us));
  return [...SERIAL_ROWS[by](report), ...rest].filter(({ us }) => us !== 0).sort((one, other) => other.us - one.us);
}

function rowOf(name: string, target: string | undefined, us: number, place?: { file: string; line: number }): PathRow {
  const [file, line] = [place?.file ?? null, place?.line ?? null];
  return { name, target: target ?? null, rank: null, file, line, us, device_us: 0 };
}

const SERIAL_ROWS: Record<Grouping, (report: Report) => PathRow[]> = {
  line: ({ lines }) => lines.map((row) => rowOf(`${row.file}:${row.line}`, lineTarget(row), totalUs(row), row)),
  function: ({ functions }) =>
    functions.map((row) => ({ ...rowOf(row.function, functionTarget(row), totalUs(row)), file: row.file })),
  module: ({ modules }) =>
    modules.map((row) =>
      rowOf(moduleName(row), moduleTarget(row), row.self_forward_us + row.self_backward_us + (row.self_python_us ?? 0)),
    ),
  op: ({ ops }) => ops.map((row) => rowOf(row.name, opTarget(row), totalUs(row))),
};
