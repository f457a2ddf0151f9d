import { join } from "shlex";
import type { Schemas } from "../api/schemas";
import { duration } from "../ui/format";

export function commandOf(job: Schemas["Job"]): string {
  return join([...(job.is_module ? ["-m"] : []), job.target, ...job.args]);
}

/** Return how long the job ran, or an empty string if it has not both started and ended. */
export function runTimeOf({ started_at, finished_at }: Schemas["Job"]): string {
  return started_at && finished_at ? duration((Date.parse(finished_at) - Date.parse(started_at)) * 1e3) : "";
}

export function statusOf(job: Schemas["Job"]): string {
  if (job.decision?.result === "undecided") return "undecided";
  return job.out_of_memory ? "out_of_memory" : job.status;
}
