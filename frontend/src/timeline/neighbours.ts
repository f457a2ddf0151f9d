// Moves the selection with the arrow keys, among the spans that are on screen.
import { type Hit, nearestIn, rowOf, scaleOf, type Scene } from "./geometry";
import type { TrackLane } from "./lanes";
import type { Selected } from "./Selection";
import { xPx } from "./window";

export function neighbour(scene: Scene, selected: Selected | undefined, key: string): Hit | null {
  const rows = scene.lanes
    .filter((lane): lane is TrackLane => lane.track !== undefined && !lane.isCollapsed)
    .flatMap(({ section, track }) =>
      Array.from({ length: track.rows }, (_, at) => ({ section, row: track.first_row + at })),
    );
  let atPx = scene.widthPx / 2;
  let candidates = rows;
  if (selected) {
    const {
      section,
      found: { span },
    } = selected;
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const entries = rowOf(scene, section, span.row).filter(
        ({ extentPx }) => extentPx[1] > 0 && extentPx[0] < scene.widthPx,
      );
      const next =
        key === "ArrowRight" ? entries.find(({ id }) => id > span.id) : entries.findLast(({ id }) => id < span.id);
      return next?.hit() ?? null;
    }
    const edgePx = (ns: number) => Math.min(Math.max(xPx(scaleOf(scene, section), ns), 0), scene.widthPx);
    atPx = (edgePx(span.start_ns) + edgePx(span.end_ns)) / 2;
    const place = rows.findIndex((one) => one.section.key === section.key && one.row === span.row);
    candidates = key === "ArrowDown" ? rows.slice(place + 1) : rows.slice(0, Math.max(place, 0)).reverse();
  }
  for (const { section, row } of candidates) {
    const hit = nearestIn(scene, section, row, atPx, scene.widthPx / 4);
    if (hit) return hit;
  }
  return null;
}
