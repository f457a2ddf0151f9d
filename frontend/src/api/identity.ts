// Detects a change of user or a sign-out in any tab, and clears the previous user's data.
import { OFFLINE_REPORT } from "../offline/report";
import { api, ApiError, dataOf } from "./client";
import { closeDrafts, dropDraftsAside, dropStoredDrafts, restoreDrafts, setDraftsAside } from "./drafts";
import { PREFIX } from "./prefix";
import type { Schemas } from "./schemas";
import { forgetToken, storedToken } from "./token";

type Me = Schemas["Me"];

/** This `sessionStorage` key names the user who owns the tab's drafts. */
const OWNER = "backspan.owner";
/** This `sessionStorage` key names the user whose session has ended, until the next sign-in. */
const ENDED = "backspan.session-ended";
/** These `localStorage` keys hold the times of the last sign-in and sign-out. Writing one notifies the other tabs. */
const SIGNED_IN = "backspan.signed-in";
const SIGNED_OUT = "backspan.signed-out";

/** The identity includes the last sign-out's time, so that a tab which was suspended then also drops its drafts. */
const identityOf = ({ via, name }: Pick<Me, "via" | "name">) =>
  JSON.stringify([via, name, localStorage.getItem(SIGNED_OUT)]);

/** Whether its user may sign in again for their drafts. Several tokens can have one name. */
function mayReturn(identity: string): boolean {
  const [via, , signedOut] = JSON.parse(identity) as unknown[];
  return via !== "token" && signedOut === localStorage.getItem(SIGNED_OUT);
}

let shownTo: string | undefined;

/** Load the page again, which discards its cached replies, open forms and running uploads. */
function reloadPage(load = () => location.reload()): void {
  closeDrafts();
  document.getElementById("root")?.remove();
  load();
}

function adopt(me: Me): void {
  const identity = identityOf(me);
  // On an open service a visitor fills in a job's form, and then gives the token that submitting it needs.
  const inherited = [identity, identityOf({ via: "nobody", name: null })];
  const owner = sessionStorage.getItem(OWNER);
  if (!inherited.includes(owner ?? "")) {
    if (me.via === "nobody" && owner && mayReturn(owner)) setDraftsAside();
    else dropStoredDrafts();
    if (me.via === "nobody" && owner && (shownTo !== undefined || mayReturn(owner)))
      sessionStorage.setItem(ENDED, owner);
  }
  // On an open service a form may be showing already, which would overwrite a restored draft.
  const hasRestored = sessionStorage.getItem(ENDED) === identity && restoreDrafts();
  if (me.via !== "nobody") {
    dropDraftsAside();
    sessionStorage.removeItem(ENDED);
  }
  if (owner !== identity) {
    sessionStorage.setItem(OWNER, identity);
    localStorage.setItem(SIGNED_IN, String(Date.now()));
  }
  if (shownTo !== undefined && (hasRestored || !inherited.includes(shownTo))) reloadPage();
  shownTo = identity;
}

export const hasSessionEnded = () => sessionStorage.getItem(ENDED) !== null;

export async function identify(): Promise<Me> {
  const token = storedToken();
  try {
    const me = await dataOf(api.GET("/api/v1/me"));
    adopt(me);
    return me;
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 401 && token)) throw error;
    // A rejected token takes precedence over a valid session or single sign-on, so drop it and try again.
    if (storedToken() === token) forgetToken();
    return identify();
  }
}

/** Only the server can end a session, so this fails if it cannot. A token is simply forgotten. */
export async function signOut({ via }: Me): Promise<void> {
  await api.POST("/api/v1/logout").catch((error) => {
    if (via === "session") throw error;
  });
  forgetToken();
  dropStoredDrafts();
  localStorage.setItem(SIGNED_OUT, String(Date.now()));
  reloadPage(() => location.replace(`${PREFIX}/`));
}

export function watchOtherTabs(onSignIn: () => void): void {
  if (OFFLINE_REPORT) return;
  addEventListener("storage", ({ key }) => {
    if (key === SIGNED_IN) onSignIn();
    if (key !== SIGNED_OUT) return;
    dropStoredDrafts();
    reloadPage();
  });
  // The Back button can restore a cached page, which has missed every storage event since it was left.
  addEventListener("pageshow", ({ persisted }) => persisted && reloadPage());
}
