// Keeps unsent form input for the life of the tab. `identity.ts` deletes it when the user changes or signs out.
const PREFIX = "backspan.draft.";
// No form loads these. They wait for the user whose session has ended.
const ASIDE = "backspan.aside.";

const inMemory = new Map<string, unknown>();
const tooLarge = new Set<string>();
let isClosed = false;

/** Return a draft. After a reload, only the part that was saved as `storable` is left. */
export function loadDraft<T>(name: string): T | undefined {
  return (inMemory.get(name) ?? JSON.parse(sessionStorage.getItem(PREFIX + name) ?? "null") ?? undefined) as T;
}

/** Browsers write a tab's storage to disk, so `storable` must leave out every field that may hold a secret. */
export function saveDraft<T>(name: string, draft: T, storable: Partial<T>): void {
  if (isClosed) return;
  inMemory.set(name, draft);
  try {
    sessionStorage.setItem(PREFIX + name, JSON.stringify(storable));
    tooLarge.delete(name);
  } catch {
    tooLarge.add(name);
  }
}

export const hasUnstoredDrafts = () => tooLarge.size > 0;

/** Move drafts to another prefix, and return whether any moved. One that is already there stays. */
function rename(from: string, to: string): boolean {
  let hasMoved = false;
  for (const [key, text] of Object.entries<string>(sessionStorage)) {
    if (!key.startsWith(from)) continue;
    const renamed = to + key.slice(from.length);
    sessionStorage.removeItem(key);
    if (sessionStorage.getItem(renamed) !== null) continue;
    sessionStorage.setItem(renamed, text);
    hasMoved = true;
  }
  return hasMoved;
}

export const setDraftsAside = () => rename(PREFIX, ASIDE);
export const restoreDrafts = () => rename(ASIDE, PREFIX);

export function dropDraftsAside(): void {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(ASIDE)) sessionStorage.removeItem(key);
}

/** Delete all that Backspan has in the tab's storage, including drafts that earlier releases kept under other keys. */
export function dropStoredDrafts(): void {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith("backspan.")) sessionStorage.removeItem(key);
}

/** Call this before a reload, so that a late reply stores no draft and no "unsaved changes" prompt blocks the page. */
export function closeDrafts(): void {
  isClosed = true;
  tooLarge.clear();
}
