import type { Data } from "plotly.js";
import type { Schemas } from "../api/schemas";
import { escapeLabel, type Plot } from "../charts/plot";
import { bytes, sizeUnit, timeUnit } from "../ui/format";
import { themeValue } from "../ui/theme";
import { KIND_TITLES, kindsIn } from "./kinds";

const MAX_STEP_LINES = 60;

/** Stack the kinds. A point's `customdata` is the index of its line in the pool's `places`. */
export function curve(pool: Schemas["MemoryPool"]): Plot {
  const [time, unitUs] = pool.is_timed ? timeUnit(pool.time_us.at(-1)!) : ["", 1];
  const [size, unitBytes] = sizeUnit(pool.peak_bytes);
  const starts = pool.step_start_us.length > MAX_STEP_LINES ? [] : pool.step_start_us.map((us) => us / unitUs);
  const line = { color: themeValue("edge"), width: 1, dash: "dot" } as const;
  const shared = {
    type: "scatter",
    mode: "lines",
    x: pool.time_us.map((us) => us / unitUs),
    customdata: pool.place_at.map(String),
    hovertemplate: "%{text}<extra></extra>",
  } as const;
  const band = (title: string, colour: string, levels: number[]): Data => ({
    ...shared,
    stackgroup: "kinds",
    y: levels.map((count) => Math.max(count, 0) / unitBytes),
    text: levels.map((count) => `${title} ${bytes(count)}`),
    line: { shape: "hv", width: 0, color: themeValue(colour) },
    fillcolor: themeValue(colour),
  });
  const kinds = kindsIn(pool.kind_bytes);
  const total: Data = {
    ...shared,
    y: pool.allocated_bytes.map((count) => count / unitBytes),
    text: pool.allocated_bytes.map((count, at) => {
      const place = pool.places[pool.place_at[at] ?? -1];
      return `<b>${bytes(count)}</b>${place ? `, last by ${escapeLabel(place.file)}:${place.line}` : ""}`;
    }),
    line: { shape: "hv", width: 0.5, color: themeValue("muted") },
  };
  return {
    data: kinds.length
      ? [...kinds.map((kind) => band(KIND_TITLES[kind]!, kind, pool.kind_bytes[kind]!)), total]
      : [band("tensors", "memory-span", pool.allocated_bytes)],
    layout: {
      margin: { t: 24 },
      xaxis: { ticksuffix: ` ${time}`, fixedrange: false, hoverformat: ".4~r" },
      yaxis: { ticksuffix: ` ${size}` },
      shapes: starts.map((x) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line })),
      annotations: [
        {
          text: "peak",
          x: pool.peak_us / unitUs,
          y: pool.peak_bytes / unitBytes,
          ax: 0,
          ay: -18,
          arrowhead: 0,
          arrowwidth: 1,
          arrowcolor: themeValue("text"),
          font: { color: themeValue("text") },
        },
      ],
    },
  };
}
