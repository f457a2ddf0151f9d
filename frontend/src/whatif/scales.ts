// The changes of a what-if question. The URL, the API and the command line all write one as WHAT=FACTOR.
import { join } from "shlex";

export interface Scale {
  target: string;
  /** This stays text, so that the server can say what is wrong with one that is no factor. */
  factor: string;
}

export function parseScale(text: string): Scale {
  const at = text.lastIndexOf("=");
  return at < 0 ? { target: text, factor: "" } : { target: text.slice(0, at), factor: text.slice(at + 1) };
}

export const scaleText = ({ target, factor }: Scale) => `${target}=${factor}`;

/** A synchronisation only waits, so it can be removed and not scaled. */
export const isSync = (target: string) => target.split(":")[0] === "sync";

export const hasTarget = (scales: string[], target: string) =>
  scales.some((text) => parseScale(text).target === target);

/** Add a target with its first factor, unless it is there already. */
export function withTarget(scales: string[], target: string): string[] {
  if (hasTarget(scales, target)) return scales;
  return [...scales, scaleText({ target, factor: isSync(target) ? "0" : "0.5" })];
}

export const withFactor = (scales: string[], index: number, factor: string) =>
  scales.with(index, scaleText({ ...parseScale(scales[index]!), factor }));

/** Read the URL's `scale`, which is one change or a list of them. */
export function scalesInUrl(value: unknown): string[] | undefined {
  const texts = [value].flat().filter((one): one is string => typeof one === "string" && one !== "");
  return texts.length ? texts : undefined;
}

/** `run` is the arguments that name the run. */
export const commandOf = (run: string[], scales: string[], rank?: number) =>
  join([
    ...["backspan", "what-if", ...run],
    ...scales.flatMap((text) => ["--scale", text]),
    ...(rank === undefined ? [] : ["--rank", String(rank)]),
  ]);
