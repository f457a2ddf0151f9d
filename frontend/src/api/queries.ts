import { keepPreviousData, MutationCache, QueryCache, QueryClient, queryOptions } from "@tanstack/react-query";
import { OFFLINE_REPORT } from "../offline/report";
import { api, ApiError, dataOf } from "./client";
import { refetchAfterOutages, tellUnseenFailures } from "./failures";
import { identify, watchOtherTabs } from "./identity";
import { isStillPreparing, RETRY_WHILE_PREPARING } from "./retry";
import type { operations } from "./schema.gen";
import type { Schemas } from "./schemas";

export const PAGE_SIZE = 50;
const POLL_MS = 1000;
const LIST_POLL_MS = 2000;

const refreshIdentity = () => void queryClient.invalidateQueries({ queryKey: ["me"] });

/** A session that has ended, or a token that was revoked, brings back the sign-in form. */
export function noticeSignOut(error: Error): void {
  if (error instanceof ApiError && error.status === 401) refreshIdentity();
}

export const queryClient: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError: (error, { queryKey }) => queryKey[0] !== "me" && noticeSignOut(error) }),
  mutationCache: new MutationCache({ onError: noticeSignOut }),
  defaultOptions: {
    // The server is often on this machine, so requests are sent even when the browser reports that it is offline.
    queries: {
      networkMode: "always",
      retry: (failures, error) =>
        isStillPreparing(error) || (failures < 2 && !(error instanceof ApiError && (error.status ?? 500) < 500)),
      retryDelay: RETRY_WHILE_PREPARING.retryDelay,
    },
    mutations: { networkMode: "always" },
  },
});

watchOtherTabs(refreshIdentity);
tellUnseenFailures(queryClient);
if (!OFFLINE_REPORT) void refetchAfterOutages(queryClient);

type QueryOf<Name extends keyof operations> = operations[Name]["parameters"]["query"];
const ofRun = (run_id: string) => ({ params: { path: { run_id } } });
const ofRank = (run_id: string, rank?: number | null) => ({ params: { path: { run_id }, query: { rank } } });

export const isActive = (job: Schemas["Job"]) => job.status === "queued" || job.status === "running";
export const lacksRanks = (run: Schemas["Run"]) => !run.is_pruned && run.parts < (run.world_size ?? 0);
export const limitAndOffset = (page = 1) => ({ limit: PAGE_SIZE, offset: (Math.max(page, 1) - 1) * PAGE_SIZE });

export const meQuery = queryOptions({
  queryKey: ["me"],
  queryFn: identify,
  staleTime: 10_000,
  // Single sign-on can change the user with no tab of the dashboard taking part.
  refetchOnWindowFocus: "always",
  // An offline report has no server to ask.
  enabled: !OFFLINE_REPORT,
});

export const workersQuery = queryOptions({
  queryKey: ["workers"],
  queryFn: () => dataOf(api.GET("/api/v1/workers")),
  refetchInterval: LIST_POLL_MS,
});

export const ingestServicesQuery = queryOptions({
  queryKey: ["ingest-services"],
  queryFn: () => dataOf(api.GET("/api/v1/ingest-services")),
  refetchInterval: LIST_POLL_MS,
});

export const facetsQuery = queryOptions({
  queryKey: ["runs", "facets"],
  queryFn: () => dataOf(api.GET("/api/v1/facets")),
});

export const examplesQuery = queryOptions({
  queryKey: ["examples"],
  queryFn: () => dataOf(api.GET("/api/v1/examples")),
  staleTime: Infinity,
});

export const runsQuery = (query: QueryOf<"list_runs">) =>
  queryOptions({
    queryKey: ["runs", "list", query],
    queryFn: () => dataOf(api.GET("/api/v1/runs", { params: { query } })),
    placeholderData: keepPreviousData,
    refetchInterval: LIST_POLL_MS,
  });

export const runQuery = (id: string) =>
  queryOptions({
    queryKey: ["run", id],
    queryFn: () => dataOf(api.GET("/api/v1/runs/{run_id}", ofRun(id))),
    refetchInterval: ({ state: { data } }) =>
      data?.status === "processing" ? POLL_MS : data !== undefined && lacksRanks(data) && 5 * POLL_MS,
  });

export const reportQuery = (id: string, rank?: number, edition = 0) =>
  queryOptions({
    queryKey: ["report", id, rank, edition],
    queryFn: () => dataOf(api.GET("/api/v1/runs/{run_id}/report", ofRank(id, rank))),
    placeholderData: keepPreviousData,
    staleTime: Infinity,
  });

export const sourceQuery = (run_id: string, path: string) =>
  queryOptions({
    queryKey: ["source", run_id, path],
    queryFn: () => dataOf(api.GET("/api/v1/runs/{run_id}/source", { params: { path: { run_id }, query: { path } } })),
    staleTime: Infinity,
  });

export const seriesQuery = (query: NonNullable<QueryOf<"get_series">>) =>
  queryOptions({
    queryKey: ["runs", "series", query],
    queryFn: () => dataOf(api.GET("/api/v1/series", { params: { query } })),
    placeholderData: keepPreviousData,
  });

export const projectQuery = (name: string, runCount?: number) =>
  queryOptions({
    queryKey: ["runs", "project", name, runCount],
    queryFn: () => dataOf(api.GET("/api/v1/project", { params: { query: { name } } })),
    placeholderData: keepPreviousData,
  });

export const projectsQuery = queryOptions({
  queryKey: ["runs", "projects"],
  queryFn: () => dataOf(api.GET("/api/v1/projects")),
});

export const jobsQuery = (query: QueryOf<"list_jobs">) =>
  queryOptions({
    queryKey: ["jobs", query],
    queryFn: () => dataOf(api.GET("/api/v1/jobs", { params: { query } })),
    placeholderData: keepPreviousData,
    refetchInterval: LIST_POLL_MS,
  });

/** Fetch a job and the new part of its log. The log is read second, so that a finished job's log is complete. */
export const jobQuery = (job_id: string) =>
  queryOptions({
    queryKey: ["job", job_id],
    queryFn: async () => {
      const before = queryClient.getQueryData<Schemas["Log"]>(["job", job_id]);
      const job = await dataOf(api.GET("/api/v1/jobs/{job_id}", { params: { path: { job_id } } }));
      const params = { path: { job_id }, query: { after: before?.cursor } };
      const more = await dataOf(api.GET("/api/v1/jobs/{job_id}/log", { params }));
      return { job, text: (before?.text ?? "") + more.text, cursor: more.cursor };
    },
    refetchInterval: ({ state }) => state.data !== undefined && isActive(state.data.job) && POLL_MS,
  });
