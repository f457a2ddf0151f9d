// Holds the submit form's fields, and turns them into a job request.
import { join } from "shlex";
import { loadDraft, saveDraft } from "../api/drafts";
import type { Schemas } from "../api/schemas";
import { commaList } from "../ui/format";
import { variablesOf, wordsOf } from "./variables";

const NAME = "job";
/** The fields that may hold a secret, with their labels. They are kept in memory only. */
const UNSTORED = { args: "Arguments", env: "Environment", gitUrl: "Git URL", against: "In turns with this base" };
type Unstored = keyof typeof UNSTORED;

const BLANK = {
  script: "",
  target: "train.py",
  args: "",
  env: "",
  name: "",
  tags: "",
  timeout: "600",
  warmup: "",
  baseline: "",
  steps: "",
  detail: "",
  stepOn: "",
  recording: "auto",
  patience: "",
  packages: "",
  checkpoint: "",
  repeats: "",
  against: "",
  pool: "default",
  gpus: "",
  python: "",
  gitUrl: "",
  revision: "",
  againstRev: "",
  failSlower: "",
  failMemory: "",
  timeBudget: "",
  together: true,
  failGradients: false,
  allowUndecided: false,
  kind: "profile",
  sweep: "",
  skip: "",
  budget: "",
  seed: "",
  compiledLines: false,
  keepSource: true,
  runExitHandlers: false,
  /** The name of the example that the script came from. */
  example: "",
  /** The unstored fields whose values were lost in a reload. */
  emptied: [] as Unstored[],
};

export type Draft = typeof BLANK;
export type TextField = { [Key in keyof Draft]: Draft[Key] extends string ? Key : never }[keyof Draft];

export function withExample(draft: Draft, { script, file, args, name, bench, sweep }: Schemas["Example"]): Draft {
  const what = bench ? { kind: "bench", target: `${file}:${bench}` } : { kind: "profile", target: file };
  return {
    ...draft,
    ...what,
    script,
    args: join(args),
    name,
    gitUrl: "",
    sweep: sweep ?? "",
    example: name,
    emptied: [],
  };
}

/** Once less than half of an example's lines are left, the fields that still hold its values go too. */
export function withScript(draft: Draft, script: string, examples: Schemas["Example"][]): Draft {
  const example = examples.find(({ name }) => name === draft.example);
  const lines = example?.script.split("\n").filter((line) => line.trim()) ?? [];
  const present = new Set(script.split("\n"));
  if (!example || 2 * lines.filter((line) => present.has(line)).length >= lines.length) return { ...draft, script };
  const filled = withExample(BLANK, example);
  const blank = { ...BLANK, target: filled.target.replace(/^[^.]*/, "train") };
  const untouched = (["name", "args", "sweep", "target"] as const).filter((key) => draft[key] === filled[key]);
  return { ...draft, ...Object.fromEntries(untouched.map((key) => [key, blank[key]])), script, example: "" };
}

export function withFile(draft: Draft, name: string, script: string): Draft {
  const target = name + (name.endsWith(".jl") || draft.kind === "bench" ? ":workload" : "");
  return { ...draft, script, target, name: "", args: "", sweep: "", gitUrl: "", example: "" };
}

/** Return what was last typed in this tab, so that a failed job can be corrected. Otherwise start from the example. */
export function firstDraft(example?: Schemas["Example"]): Draft {
  const saved = loadDraft<Draft>(NAME);
  if (saved) return { ...BLANK, ...saved };
  return example ? withExample(BLANK, example) : BLANK;
}

export function keepDraft(draft: Draft): void {
  const stored = Object.fromEntries(Object.entries(draft).filter(([key]) => !(key in UNSTORED)));
  const emptied = (Object.keys(UNSTORED) as Unstored[]).filter((key) => draft[key]);
  saveDraft(NAME, draft, { ...stored, emptied });
}

export const emptiedLabels = (draft: Draft) => draft.emptied.filter((key) => !draft[key]).map((key) => UNSTORED[key]);

export function jobOf(draft: Draft, project: string): Schemas["NewJob"] {
  const job = { ...profileOf(draft), project };
  if (draft.kind !== "bench" && gateOf(draft) && draft.against.trim())
    throw new Error('Fill in "Base revision" or "In turns with this base", not both.');
  if (draft.kind !== "bench") return { ...job, gate: gateOf(draft) };
  const bench = { sweep: draft.sweep.trim() || undefined, skip: commaList(draft.skip), budget_s: number(draft.budget) };
  return { ...job, tags: undefined, capture: undefined, bench };
}

const number = (text: string) => (text ? Number(text) : undefined);

export function gateOf(draft: Draft): Schemas["GateSettings"] | undefined {
  if (!draft.gitUrl.trim() || !draft.againstRev.trim()) return undefined;
  return {
    against_rev: draft.againstRev.trim(),
    fail_slower: number(draft.failSlower),
    fail_memory: number(draft.failMemory),
    fail_gradients: draft.failGradients,
    allow_undecided: draft.allowUndecided,
    together: draft.together,
    time_budget_s: number(draft.timeBudget),
  } satisfies Record<keyof Schemas["GateSettings"], unknown>;
}

function profileOf(draft: Draft): Schemas["NewJob"] {
  return {
    ...(draft.gitUrl.trim()
      ? { git_url: draft.gitUrl.trim(), git_revision: draft.revision.trim() || undefined }
      : { script: draft.script }),
    pool: draft.pool,
    gpus: number(draft.gpus),
    python: draft.python.trim() || undefined,
    target: draft.target,
    args: wordsOf(draft.args, "Arguments"),
    env: variablesOf(draft.env),
    name: draft.name.trim() || undefined,
    tags: commaList(draft.tags),
    timeout_s: number(draft.timeout),
    capture: {
      warmup: number(draft.warmup),
      baseline: number(draft.baseline),
      steps: number(draft.steps),
      detail: number(draft.detail),
      repeats: number(draft.repeats),
      checkpoint: draft.checkpoint.trim() ? commaList(draft.checkpoint) : undefined,
      packages: draft.packages.trim() ? commaList(draft.packages) : undefined,
      against: draft.against.trim() || undefined,
      step_on: (draft.stepOn || undefined) as Schemas["Capture"]["step_on"],
      recording: draft.recording as Schemas["Capture"]["recording"],
      patience_s: number(draft.patience),
      seed: number(draft.seed),
      compiled_lines: draft.compiledLines,
      keep_source: draft.keepSource,
      run_exit_handlers: draft.runExitHandlers,
      // This stops compiling when the API gains an option that the form lacks.
    } satisfies Record<keyof Schemas["Capture"], unknown>,
  };
}
