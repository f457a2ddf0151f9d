import { escapeLabel, type Plot } from "../charts/plot";
import { duration, timeUnit } from "../ui/format";
import { themeValue } from "../ui/theme";
import { breakdown, type Comparison, signed, changeClass, significantFirst } from "./format";

const MAX_BARS = 7;
const WIDTH = 15;

/** Wrap a name into at most two lines. Its end, which may be a line number, is kept in preference to its middle. */
function wrapLabel(name: string): string[] {
  if (name.length <= WIDTH) return [name];
  const [, file, line] = /^(.*):(\d+)$/.exec(name) ?? [];
  if (file) return [file.length > WIDTH + 1 ? `${file.slice(0, WIDTH)}…` : file, `line ${line}`];
  const cut = name.slice(0, WIDTH + 1).lastIndexOf(" ") + 1 || WIDTH;
  const rest = name.slice(cut);
  return [name.slice(0, cut), rest.length > WIDTH ? `…${rest.slice(1 - WIDTH)}` : rest];
}

/** Plot the way from the base's profiled step to the new one, with a bar for each of the largest changes. */
export function waterfall(comparison: Comparison): Plot {
  const [baseUs, newUs] = [comparison.base.profiled_us, comparison.new.profiled_us];
  const [unit, unitUs] = timeUnit(Math.max(baseUs, newUs));
  const largest = breakdown(comparison)
    .filter(({ delta_us }) => delta_us)
    .sort(significantFirst)
    .slice(0, MAX_BARS);
  const othersUs = largest.reduce((left, { delta_us }) => left - delta_us, newUs - baseUs);
  const colours = { slower: "bad", faster: "good", muted: "other" };
  let levelUs = baseUs;
  const step = (name: string, us: number, colour: string) => {
    const bar = { name, fromUs: levelUs, us, colour, text: signed(us) };
    levelUs += us;
    return bar;
  };
  const whole = (name: string, us: number) => ({ name, fromUs: 0, us, colour: "compute", text: duration(us) });
  const bars = [
    whole("base", baseUs),
    ...largest.map((row) => step(row.name, row.delta_us, colours[changeClass(row)])),
    step("all else", othersUs, "other"),
    whole("new", newUs),
  ];
  const places = bars.map((_, place) => place);
  return {
    data: [
      {
        type: "bar",
        x: places,
        y: bars.map(({ us }) => us / unitUs),
        base: bars.map(({ fromUs }) => fromUs / unitUs),
        hovertext: bars.map(({ name, text }) => `${escapeLabel(name)}: ${text}`),
        hoverinfo: "text",
        marker: { color: bars.map(({ colour }) => themeValue(colour)) },
      } as Plot["data"][number],
    ],
    layout: {
      hovermode: "closest",
      xaxis: {
        tickvals: places,
        tickangle: 0,
        ticktext: bars.map(({ name, text }) => [`<b>${text}</b>`, ...wrapLabel(name).map(escapeLabel)].join("<br>")),
      },
      yaxis: { ticksuffix: ` ${unit}` },
    },
  };
}
