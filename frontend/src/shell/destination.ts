// Decides which project an upload or a job goes to. The project is never guessed.
import { useQuery } from "@tanstack/react-query";
import { useLocation, useParams, useSearch } from "@tanstack/react-router";
import { facetsQuery, jobQuery, runQuery } from "../api/queries";
import { usePermissions } from "./permissions";

export type SendPermission = "push" | "submit";

/** Return the open page's project, if it has one. */
export function usePageProject(): string | undefined {
  const { pathname } = useLocation();
  const { project, name } = useSearch({ strict: false });
  const { runId = "", jobId = "" } = useParams({ strict: false });
  // These only read the cache, which the page itself fills.
  const run = useQuery({ ...runQuery(runId), enabled: false }).data;
  const job = useQuery({ ...jobQuery(jobId), enabled: false }).data?.job;
  if (pathname === "/project") return name ?? "default";
  if (pathname === "/series") return project ?? "default";
  return run?.project ?? job?.project ?? project;
}

/** A link may give a project's name in another case. */
const asSpelledIn = (projects: string[], name: string | undefined) =>
  projects.find((one) => one === name) ?? projects.find((one) => one.toLowerCase() === name?.toLowerCase()) ?? name;

/**
 * Return the projects on offer. `preselected` is the page's project or the only choice. Without it the user must
 * choose.
 */
export function useDestinations(permission: SendPermission) {
  const { may, projects } = usePermissions();
  const mayCreate = may(permission);
  const existing = useQuery({ ...facetsQuery, enabled: mayCreate }).data?.projects;
  const ofPage = asSpelledIn(existing ?? projects("read"), usePageProject());
  const allowed = ofPage !== undefined && may(permission, ofPage) ? ofPage : undefined;
  const known = mayCreate ? existing && ["default", ...existing] : projects(permission);
  const choices = [...new Set([...(known ?? []), ...(allowed ? [allowed] : [])])].sort();
  const preselected = allowed ?? (choices.length === 1 ? choices[0] : undefined);
  return { choices, preselected, mayCreate, forbidden: allowed ? undefined : ofPage };
}
