// Chooses the colours of spans.
import { PHASES } from "../ui/phases";
import { themeValue } from "../ui/theme";
import { CAUSES } from "../whatif/causes";
import type { Tile } from "./tiles";

export const COLOURINGS = ["phase", "module", "op kind"] as const;
export type Colouring = (typeof COLOURINGS)[number];

/** A span takes the first kind that matches its own name, or else the first that matches its forward op's name. */
const KINDS: [name: string, pattern: RegExp][] = [
  ["communication", /[nr]ccl|gloo|c10d|all_?(reduce|gather|to_?all)|reduce_?scatter|param_comms/i],
  ["attention", /attention|flash|fmha|sdpa/i],
  ["convolution", /conv(?!ert)|[dw]grad|fprop|winograd/i],
  ["matrix product", /gem[mv]|matmul|linear|einsum|Cijk_|(^|::|add|b)mm(_|$|Backward)/i],
  ["norm or reduction", /norm(?!al)|softmax|sum|mean|reduce|pool|loss|::(var|std|a?max|a?min)\b/i],
  [
    "copy or view",
    /copy|memcpy|memset|clone|::(to|t|cat)$|view|shape|transpose|permute|slice|select|index|stride|expand|empty|fill|zero|embedding|gather|scatter|squeeze|detach|contiguous|split/i,
  ],
];
export const KIND_NAMES = [...KINDS.map(([name]) => name), "other op"];
const SERIES = KIND_NAMES.length;

const kindOf = (name: string) => KINDS.findIndex(([, pattern]) => pattern.test(name));

function hash(text: string): number {
  let sum = 0;
  for (let at = 0; at < text.length; at++) sum = (sum * 31 + text.charCodeAt(at)) % 1_000_003;
  return sum;
}

/** This caches the colour index of each string in a tile. */
const known = new WeakMap<Tile, Partial<Record<Colouring, number[]>>>();

function byText(tile: Tile, colouring: Colouring, of: (text: string) => number): number[] {
  if (!known.has(tile)) known.set(tile, {});
  return (known.get(tile)![colouring] ??= tile.texts.map(of));
}

/** Return a function that picks a label's colour for a background. The series colours are light in both themes. */
export function labelColours(): (colour: string) => string {
  const text = themeValue("text");
  const labels = new Map([
    ...seriesColours().map((colour) => [colour, "#111"] as const),
    ...[...causeColours().values()].map((colour) => [colour, isLight(colour) ? "#111" : "#fff"] as const),
  ]);
  return (colour) => labels.get(colour) ?? text;
}

/** Return whether black has more contrast than white on a colour given as #rrggbb, by WCAG's relative luminance. */
function isLight(colour: string): boolean {
  const channel = (at: number) => (parseInt(colour.slice(at, at + 2), 16) / 255) ** 2.2;
  return 0.2126 * channel(1) + 0.7152 * channel(3) + 0.0722 * channel(5) > 0.19;
}

const causeColours = () => new Map([...CAUSES.keys()].map((cause) => [cause, themeValue(cause)]));

/** Return a function that colours the critical path's causes, as the bars of the other pages do. */
export function causePainter(): (tile: Tile) => (entry: number) => string {
  const [colours, plain] = [causeColours(), themeValue("plain-span")];
  return (tile) => (entry) => colours.get(tile.texts[tile.name[entry]!]!) ?? plain;
}

const seriesColours = () => Array.from({ length: SERIES }, (_, index) => themeValue(`series-${index}`));

/** Return a function that colours a tile's entries. `isWork` is true for tracks of ops and kernels. */
export function painterFor(colouring: Colouring): (tile: Tile, isWork: boolean) => (entry: number) => string {
  const phases = PHASES.map((phase) => themeValue(`${phase}-span`));
  const series = seriesColours();
  const plain = themeValue("plain-span");
  return (tile, isWork) => {
    if (colouring === "phase") return (entry) => phases[tile.phase[entry]!] ?? plain;
    if (colouring === "module") {
      const place = byText(tile, colouring, (text) => hash(text) % (SERIES - 1));
      return (entry) => series[place[tile.module[entry]!] ?? -1] ?? plain;
    }
    const kinds = byText(tile, colouring, kindOf);
    return (entry) => {
      const own = kinds[tile.name[entry]!]!;
      return isWork ? series.at(own >= 0 ? own : (kinds[tile.op[entry]!] ?? -1))! : plain;
    };
  };
}
