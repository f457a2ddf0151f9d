// Where rows and spans lie on the canvas.
import type { Schemas } from "../api/client";
import type { Patch } from "./tiles";
import type { TimeWindow } from "./window";

export const AXIS_PX = 26;
export const ROW_PX = 18;
export const TRACK_GAP_PX = 8;

export interface Scene {
  window: TimeWindow;
  widthPx: number;
  rowTopsPx: number[];
  patches: Patch[];
}

/** One entry of a tile: the longest span of its bucket. */
export interface Hit {
  tile: Schemas["Tile"];
  entry: number;
}

export function trackHeightPx(track: Schemas["Track"]): number {
  return track.rows * ROW_PX + TRACK_GAP_PX;
}

export function rowTopsPx({ tracks }: Schemas["Layout"]): number[] {
  return tracks.flatMap(({ first_row, rows }, index) =>
    Array.from({ length: rows }, (_, row) => (first_row + row) * ROW_PX + (index + 0.5) * TRACK_GAP_PX),
  );
}

export function xPx({ window, widthPx }: Pick<Scene, "window" | "widthPx">, ns: number): number {
  return ((ns - window.fromNs) / (window.toNs - window.fromNs)) * widthPx;
}

/** An entry that stands for several spans fills at least its bucket, and nothing is thinner than a pixel. */
export function extentPx(scene: Scene, { tile, bucketNs }: Patch, entry: number): [number, number] {
  let [startNs, endNs] = [tile.start_ns[entry]!, tile.end_ns[entry]!];
  if (tile.count[entry]! > 1) {
    startNs = Math.floor(startNs / bucketNs) * bucketNs;
    endNs = Math.max(endNs, startNs + bucketNs);
  }
  const leftPx = xPx(scene, startNs);
  return [leftPx, Math.max(xPx(scene, endNs), leftPx + 1)];
}

export function hitTest(scene: Scene, atXPx: number, atYPx: number): Hit | null {
  const row = scene.rowTopsPx.findIndex((topPx) => atYPx >= topPx && atYPx < topPx + ROW_PX);
  let nearest: Hit | null = null;
  let distancePx = 3;
  for (const patch of scene.patches) {
    for (let entry = patch.tile.row.indexOf(row); entry >= 0 && patch.tile.row[entry] === row; entry++) {
      const [leftPx, rightPx] = extentPx(scene, patch, entry);
      const offPx = Math.max(leftPx - atXPx, atXPx - rightPx, 0);
      if (offPx < distancePx) [nearest, distancePx] = [{ tile: patch.tile, entry }, offPx];
    }
  }
  return nearest;
}
