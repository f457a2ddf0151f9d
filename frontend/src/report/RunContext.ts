import { createContext, use } from "react";
import type { Part } from "../api/runQueries";
import type { Schemas } from "../api/schemas";

export interface ReadyRun {
  run: Schemas["Run"];
  report: Schemas["Report"];
  /** The rank that the user chose, if any. */
  rank: number | undefined;
  /** The parts of the report that hold only their first rows. `views.ts` says which a view gets whole. */
  shortened: Part[];
}

export const RunContext = createContext<ReadyRun | null>(null);

/** Return the run and its report. Only views inside a run's page may call this. */
export function useRun(): ReadyRun {
  return use(RunContext)!;
}

/**
 * Return the props of a link within this run. The router does not carry the rank along by itself, because it would also
 * carry it into other runs.
 */
export function useWithinRun() {
  const { run, rank } = useRun();
  return { params: { runId: run.id }, search: { rank } };
}
