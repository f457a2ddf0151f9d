// Places the bars of one half of the graph. Their number is bounded by the width and the depth, not by the tree.
import type { Node } from "./tree";

export type Way = "forward" | "backward";

export interface Box {
  key: string;
  node: Node;
  way: Way;
  /** Rows away from the middle. */
  depth: number;
  startUs: number;
  us: number;
  /** Set where the bar stands for this many children of `node`, each too narrow to draw. */
  narrow?: number;
  /** The callers of `node` that have no bar, since it would be the same as this one. */
  skipped?: number;
}

export const MOST_DEPTH = 12;
const LEAST_SHARE = 1 / 400;
const LEAST_SKIPPED = 3;

export const timeOf = (node: Node, way: Way) => node[`${way}_us`];

/** Launchers and decorators would otherwise fill every row before the model begins. */
function pastWrappers(first: Node): Pick<Box, "node" | "skipped"> {
  let [node, skipped] = [first, 0];
  for (; node.children.length === 1 && node.children[0]!.kind === "function"; skipped++) node = node.children[0]!;
  return skipped < LEAST_SKIPPED ? { node: first } : { node, skipped };
}

/** Both halves take the same `fullUs`, so that equal widths are equal times. */
export function layOut(top: Node, way: Way, fullUs: number): Box[] {
  const boxes: Box[] = [];
  const place = (first: Node, depth: number, startUs: number) => {
    const { node, skipped } = depth ? pastWrappers(first) : { node: first };
    boxes.push({ key: `${way} ${node.id}`, node, skipped, way, depth, startUs, us: timeOf(node, way) });
    if (depth + 1 === MOST_DEPTH) return;
    let [narrow, narrowUs] = [0, 0];
    for (const child of node.children) {
      const us = timeOf(child, way);
      if (us >= LEAST_SHARE * fullUs) {
        place(child, depth + 1, startUs);
        startUs += us;
      } else if (us) {
        narrow++;
        narrowUs += us;
      }
    }
    if (narrowUs >= LEAST_SHARE * fullUs)
      boxes.push({ key: `${way} ${node.id} narrow`, node, way, depth: depth + 1, startUs, us: narrowUs, narrow });
  };
  if (timeOf(top, way)) place(top, 0, 0);
  return boxes;
}

/** Counted downwards on the screen, with the first row of the backward half at 0. */
const rowOf = ({ way, depth }: Box) => (way === "backward" ? depth : -depth - 1);

/** The bar that an arrow key leads to. Between rows that is the one which shares most width, else the nearest. */
export function neighbour(boxes: Box[], from: Box, key: string): Box | undefined {
  const inRow = (step: number) => boxes.filter((box) => rowOf(box) === rowOf(from) + step);
  if (key === "ArrowLeft") return inRow(0).findLast(({ startUs }) => startUs < from.startUs);
  if (key === "ArrowRight") return inRow(0).find(({ startUs }) => startUs > from.startUs);
  if (key !== "ArrowUp" && key !== "ArrowDown") return undefined;
  const sharedUs = ({ startUs, us }: Box) =>
    Math.min(startUs + us, from.startUs + from.us) - Math.max(startUs, from.startUs);
  return inRow(key === "ArrowUp" ? -1 : 1).sort((a, b) => sharedUs(b) - sharedUs(a))[0];
}
