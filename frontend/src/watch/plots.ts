import { max } from "d3-array";
import type { Data, Layout } from "plotly.js";
import type { Schemas } from "../api/schemas";
import type { Plot } from "../charts/plot";
import { bytes, duration, sizeUnit, timeUnit } from "../ui/format";
import { themeValue } from "../ui/theme";
import { rate } from "./format";

type Range = Schemas["StepRange"];
type Key = Exclude<keyof Range, "first_step" | "count">;

export interface Shown {
  ranges: Range[];
  captures: Schemas["JobCapture"][];
}

// The charts are stacked, so their step axes must begin at the same pixel.
const LEFT_PX = 72;
const MOST_LABELS = 12;

function line(ranges: Range[], key: Key, name: string, y: (value: number) => number, text: (value: number) => string) {
  return {
    type: "scatter",
    mode: ranges.filter((range) => range[key] !== null).length > 1 ? "lines" : "markers",
    name,
    x: ranges.map(({ first_step, count }) => first_step + Math.floor(count / 2)),
    y: ranges.map((range) => (range[key] === null ? null : y(range[key]))),
    text: ranges.map((range) => (range[key] === null ? "" : text(range[key]))),
    hovertemplate: "%{text}",
  } satisfies Data;
}

const stroke = (colour: string, width = 1.5) => ({ line: { color: themeValue(colour), width } });

function layoutOf({ ranges, captures }: Shown, yaxis: Layout["yaxis"], isLabelled = false): Plot["layout"] {
  const [first, last] = [ranges[0]!.first_step, ranges.at(-1)!.first_step + ranges.at(-1)!.count];
  const steps = captures.flatMap(({ step, ranks }) => (step >= first && ranks !== 0 ? step : []));
  const dotted = { color: themeValue("optimizer"), width: 1, dash: "dot" } as const;
  const labelled = isLabelled && steps.length <= MOST_LABELS ? steps : [];
  const font = { color: themeValue("optimizer") };
  return {
    margin: { l: LEFT_PX, r: 16, t: isLabelled ? 20 : 8 },
    xaxis: { range: [first, last], tickformat: ",d", hoverformat: ",d", tickprefix: "step " },
    yaxis: { ...yaxis, automargin: false },
    shapes: steps.map((x) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line: dotted })),
    annotations: labelled.map((x) => ({
      text: "▼",
      x,
      yref: "paper",
      y: 1,
      yanchor: "bottom",
      showarrow: false,
      font,
    })),
  };
}

/** The axis is logarithmic where stalls would flatten the usual step. */
export function stepPlot(shown: Shown): Plot {
  const { ranges } = shown;
  const usual = max(ranges, ({ median_us }) => median_us ?? 0)!;
  const least = Math.min(...ranges.map(({ p10_us }) => p10_us ?? Infinity));
  const isLog = max(ranges, ({ max_us }) => max_us ?? 0)! > 10 * least;
  const [unit, size] = timeUnit(usual);
  const of = (key: Key, name: string) => line(ranges, key, name, (us) => us / size, duration);
  // A band cannot be filled across a gap, so it leaves out the steps that were captured.
  const timed = ranges.filter(({ median_us }) => median_us !== null);
  const edge = (key: Key, name: string) => ({
    ...line(timed, key, name, (us) => us / size, duration),
    ...stroke("forward", 0),
  });
  return {
    data: [
      { ...of("max_us", "longest"), mode: "markers", marker: { color: themeValue("backward"), size: 3.5 } },
      edge("p90_us", "90% under"),
      { ...edge("p10_us", "10% under"), fill: "tonexty", fillcolor: `${themeValue("forward")}38` },
      { ...of("median_us", "median"), ...stroke("forward") },
    ],
    layout: layoutOf(shown, { ticksuffix: ` ${unit}`, ...(isLog && { type: "log", dtick: 1, tickformat: "," }) }, true),
  };
}

export function throughputPlot(shown: Shown): Plot {
  const steps = line(shown.ranges, "mean_us", "steps a second", (us) => 1e6 / us, rate);
  return { data: [{ ...steps, ...stroke("compute") }], layout: layoutOf(shown, { ticksuffix: " /s" }) };
}

export function memoryPlot(shown: Shown): Plot {
  const { ranges } = shown;
  const [unit, size] = sizeUnit(max(ranges, (one) => Math.max(one.resident_bytes ?? 0, one.device_bytes ?? 0))!);
  const of = (key: Key, name: string, colour: string) => ({
    ...line(ranges, key, name, (held) => held / size, bytes),
    ...stroke(colour),
    connectgaps: true,
  });
  return {
    data: [of("resident_bytes", "process", "python"), of("device_bytes", "device", "copies")],
    layout: layoutOf(shown, { ticksuffix: ` ${unit}` }),
  };
}
