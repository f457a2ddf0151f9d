import type { Data } from "plotly.js";
import type { Schemas } from "../api/schemas";
import { escapeLabel, type Plot } from "../charts/plot";
import { bytes, duration, dateTime, sizeUnit, timeUnit } from "../ui/format";
import { themeValue } from "../ui/theme";

type Point = Schemas["Point"];

export interface SeriesPlotInput {
  series: Schemas["Series"];
  isBytes: boolean;
  byCommit: boolean;
}

/** Plot a series. A marker's `customdata` names what a click opens: one run, or the two runs around a change point. */
export function seriesPlot({ series, isBytes, byCommit }: SeriesPlotInput): Plot {
  const points = series.points.filter(({ value }) => value !== null);
  const format = isBytes ? bytes : duration;
  const [unit, size] = (isBytes ? sizeUnit : timeUnit)(Math.max(...points.map(({ value }) => value!)));
  const commitOf = (point: Point) => point.git_commit?.slice(0, 8) ?? `run ${point.run_id.slice(0, 6)}`;
  // Plotly shows a date as it is written, so it is written in local time.
  const local = (date: Date) => new Date(+date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, -1);
  const x = (point: Point) => (byCommit ? escapeLabel(commitOf(point)) : local(new Date(point.created_at)));
  const hoverText = (point: Point) =>
    `${format(point.value)}${point.disturbance ? ", disturbed" : ""}<br>${escapeLabel(commitOf(point))} · ${dateTime(point.created_at)}`;
  const changePoints = series.change_points;
  const levels = changePoints.flatMap(({ last_before, first_after, before, after }, index) => [
    ...(index ? [] : [{ from: points[0]!, to: last_before, value: before }]),
    { from: first_after, to: changePoints[index + 1]?.last_before ?? points.at(-1)!, value: after },
  ]);
  const data: Data[] = [
    {
      type: "scatter",
      mode: "lines",
      x: levels.flatMap(({ from, to }) => [x(from), x(to), null]),
      y: levels.flatMap(({ value }) => [value / size, value / size, null]),
      line: { color: themeValue("edge"), width: 3 },
      hoverinfo: "skip",
    },
    {
      type: "scatter",
      mode: "markers",
      x: points.map(x),
      y: points.map(({ value }) => value! / size),
      customdata: points.map(({ run_id }) => run_id),
      hovertext: points.map(hoverText),
      hoverinfo: "text",
      marker: {
        color: points.map(({ disturbance }) => themeValue(disturbance ? "muted" : "compute")),
        symbol: points.map(({ disturbance }) => (disturbance ? "circle-open" : "circle")),
        size: 7,
      },
    },
    {
      type: "scatter",
      mode: "markers",
      x: changePoints.map(({ first_after }) => x(first_after)),
      y: changePoints.map(({ first_after }) => first_after.value! / size),
      customdata: changePoints.map(({ last_before, first_after }) => `${last_before.run_id},${first_after.run_id}`),
      hovertext: changePoints.map(
        ({ first_after }) => `${hoverText(first_after)}<br>Click to compare across this change`,
      ),
      hoverinfo: "text",
      marker: {
        symbol: "diamond",
        size: 14,
        color: changePoints.map(({ before, after }) => themeValue(after > before ? "bad" : "good")),
      },
    },
  ];
  const pinned = series.baseline?.value ? [series.baseline.value / size] : [];
  const line = { color: themeValue("text"), width: 1, dash: "dash" } as const;
  return {
    data,
    layout: {
      hovermode: "closest",
      margin: { r: pinned.length ? 64 : 16 },
      xaxis: byCommit
        ? { type: "category", categoryorder: "array", categoryarray: points.map(x), nticks: 14 }
        : // Around a single date, Plotly would draw an axis of two milliseconds.
          { type: "date", ...(points.length === 1 && { tickvals: points.map(x), tickformat: "%b %-d, %H:%M" }) },
      yaxis: { ticksuffix: ` ${unit}`, rangemode: "normal" },
      shapes: pinned.map((y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line })),
      annotations: pinned.map((y) => ({ text: "baseline", xref: "paper", x: 1, y, xanchor: "left", showarrow: false })),
    },
  };
}
