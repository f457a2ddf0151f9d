// Converts each of the report's timing tables into the same kind of nested rows.
import { group, sum } from "d3-array";
import type { Schemas } from "../api/schemas";
import { lineSearchTerm, opSearchTerm } from "../timeline/searchTerms";
import { functionTarget, lineTarget, moduleName, moduleTarget, opTarget, rangeTarget } from "../whatif/targets";
import { type Folded, foldLayers } from "./folding";
import { lessPython, type NamedTime } from "./python";
import { isOwnCapture } from "./source";
import { pythonRows, submoduleRows } from "./subrows";
import { isOnlyPython, type Row, timing, type Timing } from "./timing";

type Report = Schemas["Report"];

export interface TableSpec {
  title: string;
  nameHeading: string;
  callsHeading: string;
  /** A tree starts expanded and has a self time column. In other tables, children only break a row down. */
  isTree: boolean;
  whenEmpty: (report: Report) => string;
  /** Build the rows. With `isUnfolded`, repeated layers are listed one by one. */
  rows: (report: Report, isUnfolded?: boolean) => Row[];
  /** The remainders, which add up to the step with the outermost rows. */
  rest: (report: Report) => NamedTime[];
}

export const shapeText = (row: Schemas["ShapeRow"]) => row.shape ?? "shapes unknown or varying";

const NEEDS_CAPTURE =
  "A stock trace does not record this. Profile the script with backspan run, or submit it as a job.";
const NEEDS_STACKS = "Pass with_stack=True to torch.profiler, or profile the script with backspan run.";
const unlessStock = (text: string, otherwise: string) => (report: Report) => (isOwnCapture(report) ? text : otherwise);

function lineRows({ lines, shapes, submodules, modules, sampling }: Report, isUnfolded = false): Row[] {
  const placeOf = ({ file, line }: { file: string | null; line: number | null }) => `${file}:${line}`;
  const [ops, below] = [group(shapes, placeOf), group(submodules, placeOf)];
  const opsOf = (row: Schemas["LineRow"]): Row[] =>
    (ops.get(placeOf(row)) ?? []).map((op) => ({
      ...timing(op),
      name: op.op,
      detail: sampling ? undefined : shapeText(op),
      find: opSearchTerm(op),
    }));
  return lines.map((row) => {
    const [inner, ownOps] = [below.get(placeOf(row)), opsOf(row)];
    return {
      ...timing(row),
      name: placeOf(row),
      place: row,
      calledFrom: row.called_from,
      detail: row.source ?? (sampling ? row.function : undefined),
      find: isOnlyPython(row) ? undefined : lineSearchTerm(row),
      target: lineTarget(row),
      children: inner ? submoduleRows(row, inner, isUnfolded ? [] : modules) : [...ownOps, ...pythonRows(row)],
    };
  });
}

function opRows({ ops, shapes, sampling, attribution }: Report): Row[] {
  const uses = group(shapes, ({ op }) => op);
  const useRow = ({ file, line, ...use }: Schemas["ShapeRow"]): Row => {
    const shape = sampling ? undefined : shapeText({ file, line, ...use });
    const common = { ...timing(use), find: opSearchTerm({ file, line, ...use }) };
    if (file === null || line === null) return { ...common, name: shape ?? "no line" };
    return { ...common, name: `${file}:${line}`, place: { file, line }, detail: shape };
  };
  return ops.map((op) => {
    const children = uses.get(op.name) ?? [];
    const tellsMore =
      children.some((use) => use.file !== null || use.shape !== null) && !(sampling && attribution !== "line");
    return {
      ...timing(op),
      name: op.name,
      role: op.role,
      find: `op:${op.name}`,
      target: opTarget(op),
      children: tellsMore ? children.map(useRow) : undefined,
    };
  });
}

type TreeSource = Timing & Pick<Schemas["ModuleRow"], "self_forward_us" | "self_backward_us" | "self_python_us">;

/** Nest each item under its nearest listed ancestor. Parents must come before their children. */
function tree<T extends TreeSource>(
  items: T[],
  pathOf: (item: T) => string[],
  label: (item: T) => Pick<Row, "name" | "fullName" | "detail" | "find" | "target">,
): Row[] {
  const roots: Row[] = [];
  const byPath = new Map<string, Row>();
  for (const item of items) {
    const path = pathOf(item);
    const selfUs = item.self_forward_us + item.self_backward_us + (item.self_python_us ?? 0);
    const row: Row = { ...timing(item), ...label(item), selfUs };
    const parent = path.map((_, length) => byPath.get(JSON.stringify(path.slice(0, length)))).findLast(Boolean);
    (parent ? (parent.children ??= []) : roots).push(row);
    byPath.set(JSON.stringify(path), row);
  }
  return roots;
}

/** On the host's clock a range's forward time includes its Python time, which has a column of its own here. */
function withPythonApart(range: Schemas["RangeRow"]): Schemas["RangeRow"] {
  if (typeof range.included_python_us !== "number") return range;
  const python_us = Math.min(range.included_python_us, range.forward_us);
  return { ...range, python_us, forward_us: range.forward_us - python_us };
}

const restOfRows = (rest: NamedTime[], rows: Timing[], { clock }: Report) =>
  lessPython(
    rest,
    sum(rows, (row) => row.python_us),
    clock,
  );
const restOfTree = (rest: NamedTime[], rows: TreeSource[], { clock }: Report) =>
  lessPython(
    rest,
    sum(rows, (row) => row.self_python_us),
    clock,
  );

/** A sampled run has differentiation rules where a trace has ops, so some headings differ. */
const SAMPLED: Record<string, Partial<TableSpec>> = {
  functions: { nameHeading: "Your innermost function", whenEmpty: () => "No sample is in a file of your own." },
  ops: { title: "Rules", nameHeading: "Rule" },
};

export type TableName = "lines" | "functions" | "ops" | "modules" | "ranges";

export const isTable = (name: string): name is TableName => Object.hasOwn(TABLES, name);

export const tableOf = (name: TableName, report: Report): TableSpec => ({
  ...TABLES[name],
  ...(report.sampling && SAMPLED[name]),
});

export const TABLES: Record<TableName, TableSpec> = {
  lines: {
    title: "Lines",
    nameHeading: "Line",
    callsHeading: "Ops",
    isTree: false,
    whenEmpty: unlessStock("No op ran on a line of your own code.", NEEDS_CAPTURE),
    rows: lineRows,
    rest: (report) => restOfRows(report.rest, report.lines, report),
  },
  functions: {
    title: "Functions",
    nameHeading: "Innermost function outside torch",
    callsHeading: "Ops",
    isTree: false,
    whenEmpty: unlessStock("No op ran in a function of your own code.", NEEDS_STACKS),
    rows: ({ functions }) =>
      functions.map((row) => ({
        ...timing(row),
        name: row.function,
        find: isOnlyPython(row) ? undefined : `function:${row.function}`,
        target: functionTarget(row),
        ...(row.line === null ? { detail: row.file } : { definedAt: { file: row.file, line: row.line } }),
        children: pythonRows(row),
      })),
    rest: (report) => restOfRows(report.function_rest, report.functions, report),
  },
  ops: {
    title: "Ops",
    nameHeading: "Forward op",
    callsHeading: "Calls",
    isTree: false,
    whenEmpty: () => "No forward op was recorded.",
    rows: opRows,
    rest: (report) => report.op_rest,
  },
  modules: {
    title: "Modules",
    nameHeading: "Module",
    callsHeading: "Ops",
    isTree: true,
    whenEmpty: unlessStock("No nn.Module ran in these steps.", NEEDS_STACKS),
    rows: (report, isUnfolded) =>
      tree<Folded<Schemas["ModuleRow"]>>(
        isUnfolded ? report.modules : foldLayers(report.modules),
        ({ root, path }) => [root, ...(path ? path.split(".") : [])],
        ({ root, path, type, layers }) => ({
          name: (isOwnCapture(report) ? path : path.split(".").at(-1)) || root,
          fullName: moduleName({ root, path }),
          detail: layers ? `${layers} × ${type}` : type,
          find: layers ? undefined : `module:${moduleName({ root, path })}`,
          target: layers ? undefined : moduleTarget({ root, path }),
        }),
      ),
    rest: (report) => restOfTree(report.module_rest, report.modules, report),
  },
  ranges: {
    title: "Ranges",
    nameHeading: "Range",
    callsHeading: "Calls",
    isTree: true,
    whenEmpty: () => "Wrap code in torch.profiler.record_function(name) to see its forward and backward time here.",
    rows: ({ ranges }) =>
      tree(
        ranges.map(withPythonApart),
        ({ within, name }) => [...within, name],
        ({ name }) => ({ name, find: `name:${name}`, target: rangeTarget({ name }) }),
      ),
    rest: (report) => restOfTree(report.range_rest, report.ranges, report),
  },
};
