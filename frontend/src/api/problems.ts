// Words the server's objections to a request's fields with the labels that the forms give those fields.

export interface Problem {
  /** The path of the field in the request, such as `["capture", "warmup"]` or `["tags", 0]`. */
  field: (string | number)[];
  message: string;
}

/** The fields whose label is not simply their name. */
const LABELS = new Map(
  Object.entries({
    against: "In turns with this base",
    against_rev: "Base revision",
    args: "Arguments",
    baseline: "With no profiler",
    budget_s: "Budget",
    checkpoint: "Modules to checkpoint",
    current: "Current password",
    days: "Expires after",
    detail: "Traced for lines",
    env: "Environment",
    fail_memory: "Fail if the peak memory grows by",
    fail_slower: "Fail if slower by",
    git_revision: "Branch, tag or commit",
    git_url: "Git URL",
    gpus: "GPUs",
    host: "SMTP host",
    new: "New password",
    patience_s: "Wait for a step",
    python: "Interpreter",
    repeats: "Processes",
    skip: "Leave out",
    steps: "Profiled",
    sweep: "Size argument to sweep",
    target: "File name",
    time_budget_s: "Time budget",
    timeout_s: "Timeout",
    url: "URL",
    warmup: "Warm-up",
  }),
);
/** The keys below these fields are the user's own, such as a variable's name. */
const MAPS = ["env", "files", "secrets"];

const labelOf = (name: string) => LABELS.get(name) ?? name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

function placeOf(field: Problem["field"]): string | undefined {
  const [first, key] = field;
  if (typeof first === "string" && MAPS.includes(first)) return labelOf(first) + (key ? `, ${key}` : "");
  const name = field.findLast((part) => typeof part === "string");
  const last = field.at(-1);
  return name && labelOf(name) + (typeof last === "number" ? `, number ${last + 1}` : "");
}

export function inUsersWords(problems: Problem[]): string {
  const sentence = ({ field, message }: Problem) =>
    [placeOf(field), message.replace(/^(Input|String|List|Dictionary) should/, "must")].filter(Boolean).join(": ");
  return problems.map(sentence).join("\n");
}
