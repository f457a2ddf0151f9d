// Chooses the rows that the Hardware view plots and lists.
import type { Schemas } from "../api/schemas";
import { fileName, type SourceLocation } from "../ui/Place";
import { type Bound, bytesOf, flopsOf } from "./bounds";

type Report = Schemas["Report"];
export type Level = "lines" | "ops";

export interface Point {
  /** A line's place without its folders, or an op's name. */
  name: string;
  /** A line's text, or an op's input shapes. */
  detail: string;
  place?: SourceLocation;
  bound: Bound;
  least_us: number | null;
  /** FLOPs for each byte, and the rate that was reached. Both passes count together. */
  intensity: number;
  flopsPerS: number;
}

export const levelsOf = ({ lines }: Report): Level[] => (lines.some(({ bound }) => bound) ? ["lines", "ops"] : ["ops"]);

/** Return the rows that have a model, costliest first. An op has a point for each line and set of shapes. */
export function pointsOf({ lines, shapes }: Report, level: Level): Point[] {
  const rows =
    level === "lines"
      ? lines.map((row) => ({ row, name: `${fileName(row.file)}:${row.line}`, detail: row.source }))
      : shapes.map((row) => ({ row, name: row.op, detail: row.shape }));
  return rows
    .flatMap(({ row: { bound, least_us, file, line }, name, detail }) =>
      bound?.modelled_us
        ? {
            name,
            detail: detail ?? "",
            place: file === null || line === null ? undefined : { file, line },
            bound,
            least_us,
            intensity: bytesOf(bound) ? flopsOf(bound) / bytesOf(bound) : 0,
            flopsPerS: (1e6 * flopsOf(bound)) / bound.modelled_us,
          }
        : [],
    )
    .sort((a, b) => b.bound.modelled_us - a.bound.modelled_us);
}
