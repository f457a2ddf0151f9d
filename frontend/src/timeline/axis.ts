import { themeValue } from "../ui/theme";
import { lengthNs, type Scale, xPx } from "./window";

export const AXIS_PX = 24;
const TICK_SPACING_PX = 140;

export function ticks({ window, widthPx }: Scale): { ns: number; label: string }[] {
  const leastNs = Math.max((lengthNs(window) * TICK_SPACING_PX) / widthPx, 1);
  const power = 10 ** Math.floor(Math.log10(leastNs));
  const stepNs = [1, 2, 5, 10].map((factor) => factor * power).find((ns) => ns >= leastNs)!;
  const [unit, unitNs] = window.toNs >= 1e10 ? ["s", 1e9] : window.toNs >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  const digits = Math.max(Math.ceil(Math.log10(unitNs / stepNs) - 1e-9), 0);
  const first = Math.ceil(window.fromNs / stepNs);
  return Array.from({ length: Math.floor(window.toNs / stepNs) - first + 1 }, (_, index) => {
    const ns = (first + index) * stepNs;
    return { ns, label: `${(ns / unitNs).toFixed(digits)} ${unit}` };
  });
}

export function paintAxis(context: CanvasRenderingContext2D, scale: Scale): void {
  context.fillStyle = themeValue("muted");
  for (const { ns, label } of ticks(scale)) {
    const leftPx = Math.round(xPx(scale, ns));
    context.fillRect(leftPx, AXIS_PX - 8, 1, 8);
    context.fillText(label, leftPx + 4, AXIS_PX / 2);
  }
}
