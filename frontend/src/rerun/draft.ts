// A run's edits and their latest job. They last as long as the browser's tab.
import { useBlocker } from "@tanstack/react-router";
import { useState } from "react";

export interface Draft {
  /** The text of each file that differs from the run's. */
  files: Record<string, string>;
  jobId?: string;
}

/** Those that were too large for the tab's storage. */
const unstored = new Map<string, Draft>();

function load(key: string): Draft {
  return unstored.get(key) ?? (JSON.parse(sessionStorage.getItem(key) ?? '{"files": {}}') as Draft);
}

function save(key: string, draft: Draft): void {
  try {
    sessionStorage.setItem(key, JSON.stringify(draft));
    unstored.delete(key);
  } catch {
    unstored.set(key, draft);
  }
}

export function useDraft(runId: string): [Draft, (changes: Partial<Draft>) => void] {
  const key = `backspan.edits.${runId}`;
  const [draft, setDraft] = useState(() => load(key));
  useBlocker({ shouldBlockFn: () => false, enableBeforeUnload: () => unstored.size > 0 });
  function change(changes: Partial<Draft>) {
    const next = { ...load(key), ...changes };
    save(key, next);
    setDraft(next);
  }
  return [draft, change];
}
