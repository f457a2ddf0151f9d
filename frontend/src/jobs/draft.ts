// The submit form's fields, and the job that they describe.
import { join, split } from "shlex";
import type { Schemas } from "../api/client";
import { commaList } from "../ui/format";

const KEY = "backspan.draft";

const BLANK = {
  script: "",
  target: "train.py",
  args: "",
  env: "",
  name: "",
  project: "default",
  tags: "",
  timeout: "600",
  warmup: "",
  baseline: "",
  steps: "",
  detail: "",
  stepOn: "",
  packages: "",
  repeats: "",
  against: "",
  pool: "default",
  gpus: "",
  python: "",
  gitUrl: "",
  revision: "",
  kind: "profile",
  sweep: "",
  skip: "",
  budget: "",
};

export type Draft = typeof BLANK;

export function withExample(draft: Draft, { script, file, args, name, bench, sweep }: Schemas["Example"]): Draft {
  const what = bench ? { kind: "bench", target: `${file}:${bench}` } : { kind: "profile", target: file };
  return { ...draft, ...what, script, args: join(args), name, gitUrl: "", sweep: sweep ?? "" };
}

/** What was last typed in this tab, so that a failed job can be corrected; else the example. */
export function firstDraft(example?: Schemas["Example"]): Draft {
  const saved = sessionStorage.getItem(KEY);
  if (saved) return { ...BLANK, ...(JSON.parse(saved) as Draft) };
  return example ? withExample(BLANK, example) : BLANK;
}

export function saveDraft(draft: Draft): void {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(draft));
  } catch {
    // A script too large to keep can still be submitted.
  }
}

export function jobOf(draft: Draft): Schemas["NewJob"] {
  const job = profileOf(draft);
  if (draft.kind !== "bench") return job;
  const bench = { sweep: draft.sweep.trim() || undefined, skip: commaList(draft.skip), budget_s: number(draft.budget) };
  return { ...job, tags: undefined, capture: undefined, bench };
}

const number = (text: string) => (text ? Number(text) : undefined);

function profileOf(draft: Draft): Schemas["NewJob"] {
  return {
    ...(draft.gitUrl.trim()
      ? { git_url: draft.gitUrl.trim(), git_revision: draft.revision.trim() || undefined }
      : { script: draft.script }),
    pool: draft.pool,
    gpus: number(draft.gpus),
    python: draft.python.trim() || undefined,
    target: draft.target,
    args: words(draft.args),
    env: variablesOf(draft.env),
    name: draft.name.trim() || undefined,
    project: draft.project,
    tags: commaList(draft.tags),
    timeout_s: number(draft.timeout),
    capture: {
      warmup: number(draft.warmup),
      baseline: number(draft.baseline),
      steps: number(draft.steps),
      detail: number(draft.detail),
      repeats: number(draft.repeats),
      packages: draft.packages.trim() ? commaList(draft.packages) : undefined,
      against: draft.against.trim() || undefined,
      step_on: (draft.stepOn || undefined) as Schemas["Capture"]["step_on"],
    },
  };
}

function words(text: string): string[] {
  try {
    return split(text);
  } catch (cause) {
    throw new Error(`Arguments: ${(cause as Error).message}.`, { cause });
  }
}

export const variablesOf = (lines: string) => Object.fromEntries(lines.split("\n").flatMap(variable));

function variable(line: string): [string, string][] {
  if (!line.trim()) return [];
  const at = line.indexOf("=");
  if (at < 1) throw new Error(`Environment: each line must be NAME=value, and "${line}" is not.`);
  return [[line.slice(0, at).trim(), line.slice(at + 1)]];
}
