import type { Schemas } from "../api/schemas";
import { dateTime } from "../ui/format";

/** Return what tells a run from others of its name. */
export const runDetails = (run: Schemas["Run"]) =>
  [run.git_commit?.slice(0, 8), dateTime(run.created_at), run.is_baseline && "baseline"].flatMap((text) => text || []);

export const runLabel = (run: Schemas["Run"]) => [run.name, ...runDetails(run)].join(" · ");
