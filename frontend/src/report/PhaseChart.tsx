import { useQuery } from "@tanstack/react-query";
import type * as PlotlyModule from "plotly.js";
import { useEffect, useRef } from "react";
import type { Schemas } from "../api/client";
import { duration } from "../ui/format";
import { Problem } from "../ui/states";
import { themeValue, useTheme } from "../ui/theme";

type Plotly = typeof PlotlyModule;

/** plotly.js is large, so it comes from the Python package and only when a chart is shown. */
function loadPlotly(): Promise<{ plotly: Plotly }> {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = "/vendor/plotly.min.js";
    script.onload = () => resolve({ plotly: (window as unknown as { Plotly: Plotly }).Plotly });
    script.onerror = () => reject(new Error("The chart library could not be loaded."));
    document.head.append(script);
  });
}

function draw(plotly: Plotly, host: HTMLElement, { phases, steps }: Schemas["Report"]): void {
  const [unit, unitUs] = steps.median_us >= 1e6 ? ["s", 1e6] : steps.median_us >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  const bars = phases.map<PlotlyModule.Data>(({ name, steps_us }) => ({
    type: "bar",
    name,
    x: steps_us.map((_, index) => index + 1),
    y: steps_us.map((us) => us / unitUs),
    customdata: steps_us.map(duration),
    hovertemplate: `${name}: %{customdata}<extra></extra>`,
    marker: { color: themeValue(name), line: { width: 0 } },
  }));
  const unprofiled: Partial<PlotlyModule.Shape>[] = [];
  if (steps.unprofiled_median_us !== null) {
    const y = steps.unprofiled_median_us / unitUs;
    const line = { color: themeValue("text"), width: 1, dash: "dash" } as const;
    unprofiled.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line });
  }
  const axis = { gridcolor: themeValue("rule"), zeroline: false, fixedrange: true, automargin: true };
  const layout: Partial<PlotlyModule.Layout> = {
    barmode: "stack",
    bargap: steps.count < 3 ? 0.7 : 0.35,
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: themeValue("panel"), bordercolor: themeValue("rule") },
    margin: { l: 8, r: unprofiled.length ? 72 : 8, t: 12, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: themeValue("sans"), size: 12, color: themeValue("muted") },
    xaxis: { ...axis, tickprefix: "step ", dtick: Math.ceil(steps.count / 8), showgrid: false },
    yaxis: { ...axis, ticksuffix: ` ${unit}`, rangemode: "tozero" },
    shapes: unprofiled,
    annotations: unprofiled.map(({ y0 }) => ({
      text: "no profiler",
      xref: "paper",
      x: 1,
      y: y0 as number,
      xanchor: "left",
      showarrow: false,
    })),
  };
  void plotly.react(host, bars, layout, { displayModeBar: false, responsive: true });
}

export function PhaseChart({ report }: { report: Schemas["Report"] }) {
  const host = useRef<HTMLDivElement>(null);
  const theme = useTheme();
  const { data, error } = useQuery({
    queryKey: ["plotly"],
    queryFn: loadPlotly,
    staleTime: Infinity,
    gcTime: Infinity,
  });
  useEffect(() => {
    const element = host.current;
    if (!data || !element) return;
    draw(data.plotly, element, report);
    return () => data.plotly.purge(element);
  }, [data, report, theme]);
  return error ? (
    <Problem error={error} />
  ) : (
    <div ref={host} className="chart" role="img" aria-label="Phases of each step" />
  );
}
