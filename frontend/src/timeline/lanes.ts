// Lays out tracks and their rows from top to bottom.
import type { Schemas } from "../api/schemas";
import { isLoaded, type Section, type LoadedSection } from "./sections";

type Track = Schemas["Track"];

export const ROW_PX = 18;
const COUNTER_PX = 44;
const GAP_PX = 6;
const HEADING_PX = 26;
/** Python stacks that are deeper than this start collapsed. */
const DEEP_ROWS = 12;

interface Band {
  /** This identifies it in the URL. */
  key: string;
  topPx: number;
  heightPx: number;
  isPinned: boolean;
}

export interface Heading extends Band {
  section: Section;
  track?: undefined;
}

export interface TrackLane extends Band {
  section: LoadedSection;
  track: Track;
  /** A collapsed track's rows are squeezed into the height of one. */
  isCollapsed: boolean;
  rowPx: number;
}

export type Lane = Heading | TrackLane;

const trackKey = (section: Section, index: number) => `${section.key}.${index}`;
export const canCollapse = ({ rows, kind }: Track) => rows > 1 || kind === "memory";

/** The critical path's first row has its causes, and its second has its lines or ops. */
export const holdsCauses = ({ kind, first_row }: Track, row: number) => kind === "path" && row === first_row;

/** A device's streams come before the host's threads, whose deep stacks would push them out of sight. */
function orderOf({ kind, thread = -1 }: Track): number {
  return thread >= 0 ? 3 : kind === "annotations" ? 2 : kind === "memory" ? 1 : 0;
}

/**
 * Lay out the lanes, with pinned tracks first. `toggledKeys` names the tracks that the user has collapsed or expanded.
 */
export function layOut(sections: Section[], toggledKeys: string[], pinned: string[]): Lane[] {
  const lanes = sections.flatMap((section): Lane[] => {
    const heading = { key: section.key, section, topPx: 0, heightPx: HEADING_PX, isPinned: false };
    const tracks = isLoaded(section)
      ? section.layout.tracks.map((track, index) => {
          const key = trackKey(section, index);
          const startsCollapsed = track.kind === "python" && track.rows > DEEP_ROWS;
          const isCollapsed = canCollapse(track) && startsCollapsed !== toggledKeys.includes(key);
          const rowPx = isCollapsed ? ROW_PX / track.rows : track.kind === "memory" ? COUNTER_PX : ROW_PX;
          const heightPx = Math.round(rowPx * track.rows) + GAP_PX;
          return { key, section, track, isCollapsed, rowPx, topPx: 0, heightPx, isPinned: pinned.includes(key) };
        })
      : [];
    tracks.sort((one, other) => orderOf(one.track) - orderOf(other.track));
    return sections.length > 1 ? [heading, ...tracks] : tracks;
  });
  let topPx = 0;
  return lanes
    .toSorted((one, other) => Number(other.isPinned) - Number(one.isPinned))
    .map((lane) => ({ ...lane, topPx: (topPx += lane.heightPx) - lane.heightPx }));
}

export const heightOf = (lanes: Lane[]) => lanes.reduce((sum, lane) => sum + lane.heightPx, 0);
export const pinnedPx = (lanes: Lane[]) => heightOf(lanes.filter(({ isPinned }) => isPinned));

/** Return a lane's top edge in canvas coordinates. */
export const laneTopPx = (lane: Lane, scrollPx: number) => lane.topPx - (lane.isPinned ? 0 : scrollPx);

export function rowTopPx(lane: TrackLane, row: number, scrollPx: number): number {
  return laneTopPx(lane, scrollPx) + GAP_PX / 2 + (row - lane.track.first_row) * lane.rowPx;
}

export function laneOfRow(lanes: Lane[], section: Section, row: number): TrackLane | undefined {
  return lanes.find(
    (lane): lane is TrackLane =>
      lane.section.key === section.key &&
      lane.track !== undefined &&
      row >= lane.track.first_row &&
      row < lane.track.first_row + lane.track.rows,
  );
}

export function laneAt(lanes: Lane[], yPx: number, scrollPx: number): Lane | undefined {
  return lanes.find((lane) => yPx >= laneTopPx(lane, scrollPx) && yPx < laneTopPx(lane, scrollPx) + lane.heightPx);
}
