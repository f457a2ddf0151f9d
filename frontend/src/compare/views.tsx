// Builds the rows of a comparison's tables.
import { Link } from "@tanstack/react-router";
import { group } from "d3-array";
import type { ReactNode } from "react";
import type { Schemas } from "../api/schemas";
import { lineSearchTerm, opSearchTerm } from "../timeline/searchTerms";
import { Place, placeText } from "../ui/Place";
import type { Row } from "./ChangeTable";
import { type Comparison, significantFirst } from "./format";

const INDENT_PX = 18;

const ranked = (rows: Row[]) => rows.sort(significantFirst);
const foundBy =
  (key: string) =>
  (row: Row): Row => ({ ...row, find: `${key}:${row.name}` });
const remainders = (rows: Schemas["NamedChange"][]): Row[] => rows.map((row) => ({ ...row, label: row.name }));

function detailed(name: ReactNode, detail: string | null) {
  return (
    <>
      <code>{name}</code>
      <code className="muted aside">{detail}</code>
    </>
  );
}

function lineRows({ lines, rest, files }: Comparison): Row[] {
  const rows = lines.map((row) => {
    const place = <Place place={row} />;
    const side = row.change === "removed" ? "base" : "new";
    const file = files.findIndex((pair) => pair[side] === row.file);
    const link = (
      <Link
        from="/compare"
        search={({ runs, rows }) => ({ runs, rows, view: "source", pair: file, at: `${side}${row.line}` })}
        resetScroll={false}
      >
        {place}
      </Link>
    );
    return {
      ...row,
      find: lineSearchTerm(row),
      hasMoved: side === "base" || row.base_file !== row.file || row.base_line !== row.line,
      name: `${placeText(row)} ${row.source ?? ""}`,
      label: detailed(file < 0 ? place : link, row.source),
    };
  });
  return rows.length ? ranked([...rows, ...remainders(rest)]) : [];
}

/** List each module under its parent. Siblings keep the comparison's order, which is significant changes first. */
function moduleRows({ modules }: Comparison): Row[] {
  const pathOf = ({ root, path }: Schemas["ModuleChange"]) => [root, ...(path ? path.split(".") : [])];
  const known = new Set(modules.map((row) => pathOf(row).join("\n")));
  const children = group(modules, (row) => {
    const ancestors = pathOf(row).map((_, length, parts) => parts.slice(0, length).join("\n"));
    return ancestors.findLast((key) => known.has(key)) ?? "";
  });
  const below = (key: string, depth: number): Row[] =>
    (children.get(key) ?? []).flatMap((row) => [
      {
        ...row,
        name: pathOf(row).join("."),
        find: `module:${pathOf(row).join(".")}`,
        label: <span style={{ paddingLeft: depth * INDENT_PX }}>{detailed(row.path || row.root, row.type)}</span>,
      },
      ...below(pathOf(row).join("\n"), depth + 1),
    ]);
  return below("", 0);
}

export const VIEWS: Record<string, { heading: string; rows: (comparison: Comparison) => Row[] }> = {
  lines: { heading: "Line", rows: lineRows },
  modules: { heading: "Module, with all that it contains", rows: moduleRows },
  ops: {
    heading: "Forward op",
    rows: ({ ops, op_rest }) => ranked([...ops.map(foundBy("op")), ...remainders(op_rest)]),
  },
  shapes: {
    heading: "Op and input shapes",
    rows: ({ shapes }) =>
      shapes.map((row) => ({
        ...row,
        find: opSearchTerm({ ...row, file: null, line: null }),
        name: `${row.op} ${row.shape ?? ""}`,
        label: detailed(row.op, row.shape),
      })),
  },
  kernels: { heading: "Kernel", rows: ({ kernels }) => kernels.map(foundBy("name")) },
  phases: { heading: "Phase", rows: ({ phases }) => remainders(phases) },
};
