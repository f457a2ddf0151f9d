import { keepPreviousData, queryOptions } from "@tanstack/react-query";
import { api, dataOf } from "../api/client";
import type { operations } from "../api/schema.gen";
import type { Schemas } from "../api/schemas";

export type Watch = Schemas["Watch"];
type State = Schemas["RankSummary"]["state"];

const LIST_POLL_MS = 2000;
// A job that has ended may still upload its last capture, and one that was lost may come back.
const SLOW_POLL_MS = 5000;

export const isLive = (state: State) => state === "running" || state === "silent";

export const watchesQuery = (query: operations["list_watches"]["parameters"]["query"]) =>
  queryOptions({
    queryKey: ["watches", query],
    queryFn: () => dataOf(api.GET("/api/v1/watches", { params: { query } })),
    placeholderData: keepPreviousData,
    refetchInterval: LIST_POLL_MS,
  });

export const watchQuery = (watch_id: string, rank?: number) =>
  queryOptions({
    queryKey: ["watch", watch_id, rank],
    queryFn: () => dataOf(api.GET("/api/v1/watches/{watch_id}", { params: { path: { watch_id }, query: { rank } } })),
    placeholderData: (last) => (last?.id === watch_id ? last : undefined),
    refetchInterval: ({ state: { data } }) =>
      data && isLive(data.summary.state) ? Math.max(1000, 250 * data.report_interval_s) : SLOW_POLL_MS,
  });
