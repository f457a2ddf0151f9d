import type { Data } from "plotly.js";
import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import type { Plot } from "../charts/plot";
import { SvgChart } from "../charts/SvgChart";
import { duration, share, timeUnit } from "../ui/format";
import { Swatch } from "../ui/phases";
import { themeValue } from "../ui/theme";
import { colourName } from "./captions";
import { useRun } from "./RunContext";

interface Parts {
  parts: Schemas["NamedTime"][];
  /** The unprofiled step time, which is drawn as a horizontal line. */
  unprofiledUs?: number | null;
}

function plot({ parts, unprofiledUs }: Parts): Plot {
  const count = parts[0]!.steps_us.length;
  const [unit, unitUs] = timeUnit(parts.reduce((sum, { us }) => sum + us, 0));
  const data = parts.map<Data>(({ name, steps_us }) => ({
    type: "bar",
    name,
    x: steps_us.map((_, index) => index + 1),
    y: steps_us.map((us) => us / unitUs),
    customdata: steps_us.map(duration),
    marker: { color: themeValue(colourName(name)) },
  }));
  const levels = unprofiledUs ? [unprofiledUs / unitUs] : [];
  const line = { color: themeValue("text"), width: 1, dash: "dash" } as const;
  return {
    data,
    layout: {
      barmode: "stack",
      bargap: count < 3 ? 0.7 : 0.35,
      margin: { r: levels.length ? 72 : 8 },
      xaxis: { tickprefix: "step " },
      yaxis: { ticksuffix: ` ${unit}` },
      shapes: levels.map((y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line })),
      annotations: levels.map((y) => ({
        text: "no profiler",
        xref: "paper",
        x: 1,
        y,
        xanchor: "left",
        showarrow: false,
      })),
    },
  };
}

/** Draw each step as a stacked bar, beside a table of the means. */
export function StepChart({ noun, parts, unprofiledUs }: Parts & { noun: string }) {
  const stepUs = useRun().report.steps.mean_us;
  const of = useMemo(() => ({ parts, unprofiledUs }), [parts, unprofiledUs]);
  return (
    <div className="phases">
      <SvgChart label={`Each step by ${noun}`} of={of} plot={plot} />
      <table aria-label={`Mean of each ${noun}`}>
        <tbody>
          {parts.map(({ name, us }) => (
            <tr key={name}>
              <td>
                <Swatch phase={name} />
                {name}
              </td>
              <td className="number">{duration(us)}</td>
              <td className="number muted">{share(us, stepUs)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
