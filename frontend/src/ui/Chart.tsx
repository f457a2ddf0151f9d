import { useQuery } from "@tanstack/react-query";
import type * as PlotlyModule from "plotly.js";
import { useEffect, useRef } from "react";
import { FILE } from "../offline/file";
import { PlainChart } from "../offline/PlainChart";
import { Problem } from "./states";
import { themeValue, useTheme } from "./theme";

export interface Plot {
  data: PlotlyModule.Data[];
  layout: Partial<PlotlyModule.Layout>;
}

/** plotly.js is large, so it comes from the Python package and only when a chart is shown. */
function loadPlotly(): Promise<{ plotly: typeof PlotlyModule }> {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = "vendor/plotly.min.js";
    script.onload = () => resolve({ plotly: (window as unknown as { Plotly: typeof PlotlyModule }).Plotly });
    script.onerror = () => reject(new Error("The chart library could not be loaded."));
    document.head.append(script);
  });
}

function themed(layout: Plot["layout"]): Plot["layout"] {
  const axis = {
    gridcolor: themeValue("rule"),
    zeroline: false,
    fixedrange: true,
    ticklabelstandoff: 4,
    automargin: true,
  };
  return {
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: themeValue("panel"), bordercolor: themeValue("rule") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: themeValue("sans"), size: 12, color: themeValue("muted") },
    ...layout,
    margin: { l: 8, r: 8, t: 12, b: 8, ...layout.margin },
    xaxis: { ...axis, showgrid: false, ...layout.xaxis },
    yaxis: { ...axis, rangemode: "tozero", ...layout.yaxis },
  };
}

/** Plotly reads tags in its labels. */
export const asText = (text: string) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

interface Props<T> {
  label: string;
  of: T;
  /** Runs again whenever `of` or the theme changes. */
  plot: (of: T) => Plot;
  /** Gets the `customdata` of a point that is clicked. */
  onPick?: (value: string) => void;
}

export const Chart = FILE ? OfflineChart : PlotlyChart;

function OfflineChart<T>({ label, of, plot }: Props<T>) {
  useTheme();
  return <PlainChart label={label} plot={plot(of)} />;
}

function PlotlyChart<T>({ label, of, plot, onPick }: Props<T>) {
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
    const drawn = plot(of);
    void data.plotly.react(element, drawn.data, themed(drawn.layout), { displayModeBar: false, responsive: true });
    if (onPick)
      (element as unknown as PlotlyModule.PlotlyHTMLElement).on("plotly_click", ({ points }) =>
        onPick(points[0]!.customdata as string),
      );
    return () => data.plotly.purge(element);
  }, [data, of, plot, onPick, theme]);
  return error ? <Problem error={error} /> : <div ref={host} className="chart" role="img" aria-label={label} />;
}
