// The queries of a run's pages and of comparisons, which load only what a page shows.
import { keepPreviousData, queryOptions } from "@tanstack/react-query";
import { api, dataOf } from "./client";
import type { Schemas } from "./schemas";

/** A table of the report, its flame graph or its memory. */
export type Part = Schemas["ShortReport"]["shortened"][number];

/** Fetch a report whose long parts are shortened, except for those in `whole`. */
export const shortReportQuery = (run: Schemas["Run"], rank: number | undefined, whole: Part[] = []) =>
  queryOptions({
    queryKey: ["report", run.id, rank, run.edition, whole],
    queryFn: () =>
      dataOf(
        api.GET("/api/v1/runs/{run_id}/report/short", { params: { path: { run_id: run.id }, query: { rank, whole } } }),
      ),
    placeholderData: whole.length ? undefined : keepPreviousData,
    staleTime: Infinity,
  });

export const jobOfRunQuery = (run_id: string) =>
  queryOptions({
    queryKey: ["run", run_id, "job"],
    queryFn: () => dataOf(api.GET("/api/v1/runs/{run_id}/job", { params: { path: { run_id } } })),
  });

/** Compare two runs. Unless `withAllRows` is set, the cheapest rows of long tables are left out. */
export const comparisonQuery = (base: string, next: string, withAllRows = false) =>
  queryOptions({
    queryKey: ["comparison", base, next, withAllRows],
    queryFn: async (): Promise<Schemas["ShortComparison"]> => {
      const options = { params: { query: { base, new: next } } };
      if (!withAllRows) return dataOf(api.GET("/api/v1/compare/short", options));
      return { comparison: await dataOf(api.GET("/api/v1/compare", options)), is_whole: true };
    },
    // Comparing all rows of large runs takes the server many seconds.
    refetchOnWindowFocus: false,
  });
