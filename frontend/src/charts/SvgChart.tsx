import { extent, sum, ticks } from "d3-array";
import { useTheme } from "../ui/theme";
import type { ChartProps } from "./plot";

/** The part of Plotly's traces that the views of a report use: stacked bars, or stacked areas that move in steps. */
interface Series {
  type: "bar" | "scatter";
  name?: string;
  x: number[];
  y: number[];
  customdata: string[];
  marker?: { color: string };
  stackgroup?: string;
  fillcolor?: string;
}

type Scale = (value: number) => number;
const percent = (value: number) => `${value}%`;
const SIDES = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
// d3 returns between 0.6 and 1.6 times as many ticks as it is asked for.
const X_TICKS = 5.5;
const Y_TICKS = 3.5;

/** Return the range of the values, widened if they are all equal. */
function domainOf(values: number[]): [number, number] {
  const [low = 0, high = 0] = extent(values);
  return [low, high > low ? high : low + 1];
}

/** Draw a `Plot` as plain SVG, which needs no library and so is there at once. */
export function SvgChart<T>({ label, of, plot }: ChartProps<T>) {
  useTheme();
  const { data, layout } = plot(of);
  const series = (data as Series[]).filter(({ type, stackgroup }) => type === "bar" || stackgroup);
  const first = series[0]!;
  const isBars = first.type === "bar";
  const shapes = layout.shapes ?? [];
  const heights = first.x.map((_, at) => sum(series, ({ y }) => y[at]));
  const marks = shapes.flatMap(({ yref, x0 }) => (yref === "paper" ? Number(x0) : []));
  const [left, right] = isBars ? [0.5, first.x.length + 0.5] : domainOf([...first.x, ...marks]);
  const levels = shapes.flatMap(({ xref, y0 }) => (xref === "paper" ? Number(y0) : []));
  const [bottom, top] = domainOf([0, ...heights, ...levels]);
  // Bars are numbered steps, so no tick may fall between two of them.
  const xTicks = isBars ? Math.min(first.x.length, X_TICKS) : X_TICKS;
  const x: Scale = (value) => (100 * (value - left)) / (right - left);
  const y: Scale = (value) => (100 * (top - value)) / (top - bottom);
  const across = (value: unknown, ref?: string) => percent(ref === "paper" ? 100 * Number(value) : x(Number(value)));
  const down = (value: unknown, ref?: string) =>
    percent(ref === "paper" ? 100 - 100 * Number(value) : y(Number(value)));
  return (
    <div className="chart plain-chart" role="img" aria-label={label} style={{ paddingRight: layout.margin?.r ?? 24 }}>
      <svg>
        {ticks(bottom, top, Y_TICKS).map((value) => (
          <g key={value}>
            <line className="grid" x1="0" x2="100%" y1={down(value)} y2={down(value)} />
            <text x={-6} y={down(value)} dy={4} textAnchor="end">
              {value}
              {layout.yaxis?.ticksuffix}
            </text>
          </g>
        ))}
        {ticks(left, right, xTicks).map((value) => (
          <text key={value} className="x-tick" x={across(value)} y="100%" dy={17} textAnchor="middle">
            {layout.xaxis?.tickprefix}
            {value}
            {layout.xaxis?.ticksuffix}
          </text>
        ))}
        <svg {...SIDES}>
          {isBars ? <Bars {...{ series, x, y }} gap={layout.bargap ?? 0} /> : <Areas {...{ series, x, y }} />}
        </svg>
        {shapes.map(({ x0, x1, y0, y1, xref, yref, line }, at) => (
          <line
            key={at}
            {...{ x1: across(x0, xref), x2: across(x1, xref), y1: down(y0, yref), y2: down(y1, yref) }}
            stroke={line?.color as string}
            strokeDasharray={line?.dash === "dot" ? "2 3" : "6 4"}
          />
        ))}
        {layout.annotations?.map(({ text, xref, xanchor, ...at }) => (
          <text
            key={text}
            x={across(at.x, xref)}
            y={down(at.y)}
            {...(xanchor === "left" ? { dx: 4, dy: 4 } : { dy: -5, textAnchor: "middle" })}
          >
            {text}
          </text>
        ))}
      </svg>
    </div>
  );
}

function Bars({ series, x, y, gap }: { series: Series[]; x: Scale; y: Scale; gap: number }) {
  const width = (x(1) - x(0)) * (1 - gap);
  return series[0]!.x.map((step, at) => (
    <g key={step}>
      <title>
        {[`step ${step}`, ...series.map(({ name, customdata }) => `${name}: ${customdata[at]}`)].join("\n")}
      </title>
      {series.map((one, level) => {
        const top = sum(series.slice(0, level + 1), (under) => under.y[at]);
        const box = { x: x(step) - width / 2, y: y(top), width, height: y(0) - y(one.y[at]!) };
        return <rect key={level} {...box} fill={one.marker?.color} />;
      })}
    </g>
  ));
}

/** Each area reaches down to the axis, so the highest is drawn first. */
function Areas({ series, x, y }: { series: Series[]; x: Scale; y: Scale }) {
  const areas = series.map((one, level) => {
    const below = series.slice(0, level + 1);
    const steps = one.x.map((time, at) => `H${x(time)}V${y(sum(below, (under) => under.y[at]))}`).join("");
    return <path key={level} d={`M0 ${y(0)}${steps}V${y(0)}Z`} fill={one.fillcolor} />;
  });
  return areas.reverse();
}
