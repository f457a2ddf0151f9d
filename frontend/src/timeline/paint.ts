// Paints the tracks.
import { shortKernelName } from "../ui/kernelNames";
import { themeValue } from "../ui/theme";
import { causeTitle } from "../whatif/causes";
import { axisTicks } from "./axis";
import { snapToPixel } from "./canvas";
import { causePainter, type Colouring, labelColours, painterFor } from "./colours";
import { extentPx, scaleOf, type Scene } from "./geometry";
import { holdsCauses, laneTopPx, ROW_PX, rowTopPx, type TrackLane } from "./lanes";
import { entriesOf, type PlacedTile } from "./tiles";
import { xPx } from "./window";

type Context = CanvasRenderingContext2D;

const LABEL_PADDING_PX = 4;
const DIMMED = 0.22;
/** A search does not dim these tracks, because the user navigates by them. */
const NEVER_DIMMED: unknown[] = ["steps", "phases", "memory"];

export function paintTracks(context: Context, scene: Scene, colouring: Colouring): void {
  const style = {
    colours: painterFor(colouring),
    causeColours: causePainter(),
    labelColourOn: labelColours(),
    characterPx: context.measureText("m").width,
  };
  const [panel, sunken, rule] = [themeValue("panel"), themeValue("sunken"), themeValue("rule")];
  const tickPx = axisTicks(scene).map(({ ns }) => Math.round(xPx(scene, ns)));
  // Pinned tracks are painted last, over those that have scrolled under them.
  for (const lane of scene.lanes.toSorted((one, other) => Number(one.isPinned) - Number(other.isPinned))) {
    const topPx = laneTopPx(lane, scene.scrollPx);
    if (topPx > scene.heightPx || topPx + lane.heightPx < 0) continue;
    context.fillStyle = lane.track ? panel : sunken;
    context.fillRect(0, topPx, scene.widthPx, lane.heightPx);
    context.fillStyle = rule;
    context.fillRect(0, topPx + lane.heightPx - 1, scene.widthPx, 1);
    if (!lane.track) continue;
    for (const leftPx of tickPx) context.fillRect(leftPx, topPx, 1, lane.heightPx);
    const isCounter = lane.track.kind === "memory";
    const isSearched = scene.q && !NEVER_DIMMED.includes(lane.track.kind);
    for (const q of isSearched ? [undefined, scene.q] : [undefined]) {
      for (const placed of scene.tiles.placedTiles({ section: lane.section, q }, scene)) {
        const scale = scaleOf(scene, lane.section);
        const fromPx = Math.max(snapToPixel(xPx(scale, placed.fromNs)), 0);
        context.save();
        context.beginPath();
        context.rect(
          fromPx,
          topPx,
          Math.min(snapToPixel(xPx(scale, placed.toNs)), scene.widthPx) - fromPx,
          lane.heightPx,
        );
        context.clip();
        context.globalAlpha = isSearched && !q ? DIMMED : 1;
        if (isCounter) paintCounter(context, scene, lane, placed);
        else paintSpans(context, scene, lane, placed, style);
        context.restore();
      }
    }
  }
}

interface Style {
  colours: ReturnType<typeof painterFor>;
  causeColours: ReturnType<typeof causePainter>;
  labelColourOn: (colour: string) => string;
  characterPx: number;
}

function paintSpans(context: Context, scene: Scene, lane: TrackLane, placed: PlacedTile, style: Style): void {
  const { tile } = placed;
  const { first_row, rows, kind } = lane.track;
  const scale = scaleOf(scene, lane.section);
  const heightPx = lane.isCollapsed ? lane.rowPx : lane.rowPx - 1;
  for (let row = first_row; row < first_row + rows; row++) {
    const topPx = rowTopPx(lane, row, scene.scrollPx);
    if (topPx > scene.heightPx || topPx + heightPx < 0) continue;
    const isCause = holdsCauses(lane.track, row);
    const colourOf = isCause ? style.causeColours(tile) : style.colours(tile, kind === "ops" || kind === "device");
    // Thin neighbours of one colour are painted as one box.
    const box = { colour: "", leftPx: 0, rightPx: 0 };
    const flush = () => {
      if (box.rightPx <= box.leftPx) return;
      context.fillStyle = box.colour;
      context.fillRect(box.leftPx, topPx, box.rightPx - box.leftPx, heightPx);
      box.rightPx = box.leftPx = -1;
    };
    const [first, end] = entriesOf(tile, row);
    for (let entry = first; entry < end; entry++) {
      const [startPx, endPx] = extentPx(scale, placed, entry);
      if (endPx < 0 || startPx > scene.widthPx) continue;
      const [leftPx, rightPx] = [snapToPixel(Math.max(startPx, 0)), snapToPixel(Math.min(endPx, scene.widthPx + 1))];
      const [colour, isWide] = [colourOf(entry), rightPx - leftPx > 4];
      if (isWide || colour !== box.colour || leftPx > box.rightPx) {
        flush();
        Object.assign(box, { colour, leftPx, rightPx: rightPx - Number(isWide) });
      } else box.rightPx = Math.max(box.rightPx, rightPx);
      if (!isWide) continue;
      flush();
      const room = Math.floor((rightPx - leftPx - 2 * LABEL_PADDING_PX) / style.characterPx);
      if (room < 3 || lane.isCollapsed) continue;
      context.fillStyle = style.labelColourOn(colour);
      const name = tile.texts[tile.name[entry]!]!;
      const label = labelOf(isCause ? causeTitle(name) : name, kind, room);
      context.fillText(label, leftPx + LABEL_PADDING_PX, topPx + ROW_PX / 2);
    }
    flush();
  }
}

/** Shorten a name to `room` characters. A path keeps its end, and any other name keeps its start. */
function labelOf(name: string, kind: TrackLane["track"]["kind"], room: number): string {
  // A module's parents are in the rows above it.
  const short =
    kind === "device"
      ? shortKernelName(name)
      : name.replace(kind === "modules" ? /^.*\.(?=\D)/ : /^(aten::|nn\.Module: )/, "");
  if (short.length <= room) return short;
  const isPath = kind === "lines" || kind === "python" || (kind === "path" && /:\d+$/.test(name));
  return isPath ? `…${short.slice(1 - room)}` : `${short.slice(0, room - 1)}…`;
}

/** Paint the memory counter. Each bucket shows its peak, followed by its longest-lasting level. */
function paintCounter(context: Context, scene: Scene, lane: TrackLane, placed: PlacedTile): void {
  const { tile, bucketNs } = placed;
  const scale = scaleOf(scene, lane.section);
  const bottomPx = rowTopPx(lane, lane.track.first_row + 1, scene.scrollPx);
  const pxPerByte = lane.rowPx / Math.max(lane.track.peak_bytes ?? 0, 1);
  const bar = (leftPx: number, rightPx: number, bytes: number) => {
    const [fromPx, toPx] = [snapToPixel(Math.max(leftPx, -1)), snapToPixel(Math.min(rightPx, scene.widthPx))];
    if (toPx > fromPx && bytes > 0) context.fillRect(fromPx, bottomPx, toPx - fromPx, -bytes * pxPerByte);
  };
  context.fillStyle = themeValue("memory-span");
  const [first, end] = entriesOf(tile, lane.track.first_row);
  for (let entry = first; entry < end; entry++) {
    const [leftPx, rightPx] = extentPx(scale, placed, entry);
    // The bar extends to the next entry. A bucket's last level may outlast its longest, and a gap would look like no
    // memory.
    const nextPx = tile.count[entry]! > 1 && entry + 1 < end ? extentPx(scale, placed, entry + 1)[0] : rightPx;
    bar(leftPx, Math.max(rightPx, nextPx), tile.value[entry]!);
    if (tile.count[entry]! > 1) bar(leftPx, leftPx + xPx(scale, scale.window.fromNs + bucketNs), tile.peak[entry]!);
  }
}
