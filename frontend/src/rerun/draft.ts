// Keeps the edits to a run or a job. Secrets stay in the form, and variables in memory.
import { useBlocker } from "@tanstack/react-router";
import { useState } from "react";
import { hasUnstoredDrafts, loadDraft, saveDraft } from "../api/drafts";

export interface Draft {
  /** The text of each file that differs from the run's. */
  files: Record<string, string>;
  jobId?: string;
  /** The text of the Environment field, once the user has changed it. */
  env?: string;
  /** The other options that the user has changed, by their fields' names. */
  options?: Record<string, string>;
}

export function useDraft(key: string): [Draft, (changes: Partial<Draft>) => void] {
  const name = `edits.${key}`;
  const load = () => loadDraft<Draft>(name) ?? { files: {} };
  const [draft, setDraft] = useState(load);
  useBlocker({ shouldBlockFn: () => false, enableBeforeUnload: hasUnstoredDrafts });
  function change(changes: Partial<Draft>) {
    const next = { ...load(), ...changes };
    saveDraft(name, next, { ...next, env: undefined });
    setDraft(next);
  }
  return [draft, change];
}
