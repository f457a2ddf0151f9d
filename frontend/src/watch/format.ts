import type { Schemas } from "../api/schemas";

type Place = Schemas["RankSummary"]["stack"][number];

export function elapsed(seconds: number): string {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 2) return `${Math.round(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const rate = (stepUs: number) => (1e6 / stepUs).toLocaleString("en-US", { maximumSignificantDigits: 3 });

export const placeOf = ({ file, line }: Pick<Place, "file" | "line">) => `${file}:${line}`;

/** Return the innermost frame of the program's own, or else the innermost. */
export const ownPlace = (stack: Place[]) => stack.findLast((place) => !place.is_library) ?? stack.at(-1);

/** Name a few ranks, and count the rest. */
export function rankList(ranks: number[]): string {
  const more = ranks.length > 6 ? ` and ${ranks.length - 6} more` : "";
  return `${ranks.length === 1 ? "Rank" : "Ranks"} ${ranks.slice(0, 6).join(", ")}${more}`;
}
