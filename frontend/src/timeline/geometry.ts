// Where spans lie on the canvas, and which one is at a point.
import { PHASES } from "../ui/phases";
import { type Lane, laneAt, rowTopPx } from "./lanes";
import type { Shown, Span } from "./sections";
import { entriesOf, type Patch, type Tiles } from "./tiles";
import { type Scale, shifted, xPx } from "./window";

const REACH_PX = 3;

export interface Scene extends Scale {
  heightPx: number;
  scrollPx: number;
  lanes: Lane[];
  tiles: Tiles;
  q?: string;
}

/** One entry of a tile: the longest span of its bucket, and how many that holds. */
export interface Hit {
  section: Shown;
  span: Span;
  count: number;
}

/** In the section's own time. */
export const scaleOf = ({ window, widthPx }: Scale, { offsetNs }: Shown): Scale => ({
  window: shifted(window, offsetNs),
  widthPx,
});

/** An entry that stands for several spans fills at least its bucket, and nothing is thinner than a pixel. */
export function extentPx(scale: Scale, { tile, bucketNs }: Patch, entry: number): [number, number] {
  let [startNs, endNs] = [tile.start_ns[entry]!, tile.end_ns[entry]!];
  if (tile.count[entry]! > 1) {
    startNs = Math.floor(startNs / bucketNs) * bucketNs;
    endNs = Math.max(endNs, startNs + bucketNs);
  }
  const leftPx = xPx(scale, startNs);
  return [leftPx, Math.max(xPx(scale, endNs), leftPx + 1)];
}

function hitOf(section: Shown, { tile }: Patch, entry: number): Hit {
  const text = (column: number[]) => tile.texts[column[entry]!] ?? null;
  const number = (column: number[]) => (column[entry] === -1 ? null : column[entry]!);
  const span = {
    id: tile.id[entry]!,
    row: tile.row[entry]!,
    start_ns: tile.start_ns[entry]!,
    end_ns: tile.end_ns[entry]!,
    phase: PHASES[tile.phase[entry]!] ?? null,
    line: number(tile.line),
    value: number(tile.value),
    name: text(tile.name) ?? "",
    op: text(tile.op),
    file: text(tile.file),
    function: text(tile.function),
    module: text(tile.module),
    shape: text(tile.shape),
    role: text(tile.role),
  };
  return { section, span, count: tile.count[entry]! };
}

/** The row's entries near the window, from left to right, each with where it lies. */
export function rowOf(scene: Scene, section: Shown, row: number, q?: string) {
  const scale = scaleOf(scene, section);
  return scene.tiles.patches({ section, q }, scene).flatMap((patch) => {
    const [first, end] = entriesOf(patch.tile, row);
    return Array.from({ length: end - first }, (_, offset) => ({
      id: patch.tile.id[first + offset]!,
      extentPx: extentPx(scale, patch, first + offset),
      hit: () => hitOf(section, patch, first + offset),
    }));
  });
}

/** Of spans that overlap, the later is painted on top. A match of the search is on top of all. */
export function nearestIn(scene: Scene, section: Shown, row: number, atPx: number, reachPx: number): Hit | null {
  let nearest = null;
  for (const entry of [...rowOf(scene, section, row), ...(scene.q ? rowOf(scene, section, row, scene.q) : [])]) {
    const offPx = Math.max(entry.extentPx[0] - atPx, atPx - entry.extentPx[1], 0);
    if (offPx <= reachPx) [nearest, reachPx] = [entry, offPx];
  }
  return nearest?.hit() ?? null;
}

export function hitTest(scene: Scene, atXPx: number, atYPx: number): Hit | null {
  const lane = laneAt(scene.lanes, atYPx, scene.scrollPx);
  if (!lane?.track || lane.isCollapsed) return null;
  const depth = Math.floor((atYPx - rowTopPx(lane, lane.track.first_row, scene.scrollPx)) / lane.rowPx);
  if (depth < 0 || depth >= lane.track.rows) return null;
  return nearestIn(scene, lane.section, lane.track.first_row + depth, atXPx, REACH_PX);
}
