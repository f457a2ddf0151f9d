import { PHASES } from "../ui/phases";
import { themeValue } from "../ui/theme";
import { AXIS_PX, extentPx, type Hit, ROW_PX, type Scene, xPx } from "./geometry";

const TICK_SPACING_PX = 130;
const LABEL_PADDING_PX = 4;

/** Sizes the canvas for the screen's density, which also clears it. */
function prepare(canvas: HTMLCanvasElement, widthPx: number, heightPx: number): CanvasRenderingContext2D {
  canvas.width = Math.round(widthPx * devicePixelRatio);
  canvas.height = Math.round(heightPx * devicePixelRatio);
  const context = canvas.getContext("2d")!;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${themeValue("mono")}`;
  context.textBaseline = "middle";
  return context;
}

function ticks({ window: { fromNs, toNs }, widthPx }: Scene): { ns: number; label: string }[] {
  const leastNs = Math.max(((toNs - fromNs) * TICK_SPACING_PX) / widthPx, 1);
  const power = 10 ** Math.floor(Math.log10(leastNs));
  const stepNs = [1, 2, 5, 10].map((factor) => factor * power).find((ns) => ns >= leastNs)!;
  const [unit, unitNs] = toNs >= 1e10 ? ["s", 1e9] : toNs >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  const digits = Math.max(Math.ceil(Math.log10(unitNs / stepNs) - 1e-9), 0);
  const first = Math.ceil(fromNs / stepNs);
  return Array.from({ length: Math.floor(toNs / stepNs) - first + 1 }, (_, index) => {
    const ns = (first + index) * stepNs;
    return { ns, label: `${(ns / unitNs).toFixed(digits)} ${unit}` };
  });
}

export function paintAxis(canvas: HTMLCanvasElement, scene: Scene): void {
  const context = prepare(canvas, scene.widthPx, AXIS_PX);
  context.fillStyle = themeValue("muted");
  for (const { ns, label } of ticks(scene)) {
    const leftPx = Math.round(xPx(scene, ns));
    context.fillRect(leftPx, AXIS_PX - 8, 1, 8);
    context.fillText(label, leftPx + LABEL_PADDING_PX, AXIS_PX / 2);
  }
}

export function paintSpans(canvas: HTMLCanvasElement, scene: Scene, heightPx: number, selected: Hit | null): void {
  const context = prepare(canvas, scene.widthPx, heightPx);
  context.fillStyle = themeValue("rule");
  for (const { ns } of ticks(scene)) context.fillRect(Math.round(xPx(scene, ns)), 0, 1, heightPx);
  const colours = PHASES.map((phase) => themeValue(`${phase}-span`));
  const [plain, ink] = [themeValue("plain-span"), themeValue("text")];
  const characterPx = context.measureText("m").width;

  for (const patch of scene.patches) {
    const { tile } = patch;
    context.save();
    const [fromPx, toPx] = [Math.round(xPx(scene, patch.fromNs)), Math.round(xPx(scene, patch.toNs))];
    context.beginPath();
    context.rect(Math.max(fromPx, 0), 0, Math.min(toPx, scene.widthPx) - Math.max(fromPx, 0), heightPx);
    context.clip();
    tile.row.forEach((row, entry) => {
      const extent = extentPx(scene, patch, entry);
      const [leftPx, rightPx] = [Math.max(extent[0], 0), Math.min(extent[1], scene.widthPx)];
      if (rightPx <= leftPx) return;
      const [topPx, widthPx] = [scene.rowTopsPx[row]!, rightPx - leftPx];
      context.fillStyle = colours[tile.phase[entry]!] ?? plain;
      context.fillRect(leftPx, topPx, widthPx > 4 ? widthPx - 1 : widthPx, ROW_PX - 1);
      const room = Math.floor((widthPx - 2 * LABEL_PADDING_PX) / characterPx);
      if (room < 3) return;
      const name = tile.texts[tile.name[entry]!]!.replace(/^aten::/, "");
      context.fillStyle = ink;
      context.fillText(
        name.length > room ? `${name.slice(0, room - 1)}…` : name,
        leftPx + LABEL_PADDING_PX,
        topPx + ROW_PX / 2,
      );
    });
    context.restore();
  }

  if (selected) {
    const { tile, entry } = selected;
    const leftPx = Math.max(xPx(scene, tile.start_ns[entry]!), -4);
    const rightPx = Math.min(xPx(scene, tile.end_ns[entry]!), scene.widthPx + 4);
    context.strokeStyle = ink;
    context.lineWidth = 2;
    if (rightPx >= leftPx) context.strokeRect(leftPx, scene.rowTopsPx[tile.row[entry]!]!, rightPx - leftPx, ROW_PX - 1);
  }
}
