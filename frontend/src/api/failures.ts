// Makes sure that a failed change is seen, and that failed pages load again when the service returns.
import type { Query, QueryClient } from "@tanstack/react-query";
import { tellFailure } from "../ui/notices";
import { isOutage } from "./client";
import { PREFIX } from "./prefix";

const PROBE_MS = 2000;

/** A form shows its own error. If it was closed, left or used again before the answer came, a notice does. */
export function tellUnseenFailures(client: QueryClient): void {
  const observed = new WeakSet<object>();
  client.getMutationCache().subscribe((event) => {
    if (event.type === "observerAdded") observed.add(event.mutation);
    if (event.type === "observerRemoved") observed.delete(event.mutation);
    if (event.type === "updated" && event.action.type === "error" && !observed.has(event.mutation))
      tellFailure(`An earlier action failed. ${(event.action.error as Error).message}`);
  });
}

/** Probing keeps each page's error in sight, whereas fetching again would show "Loading…" in its place. */
export function refetchAfterOutages(client: QueryClient): void {
  const failed = {
    type: "active",
    predicate: ({ state }: Query) => state.fetchStatus === "idle" && isOutage(state.error),
  } as const;
  async function probe() {
    if (client.getQueryCache().findAll(failed).length) {
      const reply = await fetch(`${PREFIX}/api/v1/me`).catch(() => undefined);
      if (reply && reply.status < 500) void client.refetchQueries(failed);
    }
    setTimeout(() => void probe(), PROBE_MS);
  }
  void probe();
}
