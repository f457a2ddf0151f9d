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

const pause = () => new Promise((resolve) => setTimeout(resolve, PROBE_MS));

/** This does not ask `/health`, which also fails on a full disk, when runs can still be read. */
export const isServiceUp = () =>
  fetch(`${PREFIX}/api/v1/me`).then(
    ({ status }) => status < 500,
    () => false,
  );

export async function serviceReturns(): Promise<void> {
  do await pause();
  while (!(await isServiceUp()));
}

/** Probing keeps each page's error in sight, whereas fetching again would show "Loading…" in its place. */
export async function refetchAfterOutages(client: QueryClient): Promise<never> {
  const failed = {
    type: "active",
    predicate: ({ state }: Query) => state.fetchStatus === "idle" && isOutage(state.error),
  } as const;
  for (;;) {
    await pause();
    if (client.getQueryCache().findAll(failed).length && (await isServiceUp())) void client.refetchQueries(failed);
  }
}
