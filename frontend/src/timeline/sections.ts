// A section is one of the stacked timelines: a rank of the run, or another run. Each has its own clock.
import { queryOptions, useQueries, useQuery } from "@tanstack/react-query";
import { api, dataOf } from "../api/client";
import { errorOf } from "../api/retry";
import { runQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { shifted, type TimeWindow } from "./window";

export type Layout = Schemas["Layout"];
export type Span = Schemas["Span"];

export interface Source {
  runId: string;
  rank?: number;
  traced: boolean;
  /** This is part of the cache keys, so that the timeline reloads when another rank joins the run. */
  edition: number;
}

export interface Section {
  /** This identifies it in the URL. */
  key: string;
  title: string;
  source: Source;
  isOpen: boolean;
  error: Error | null;
  /** This is unset while the section is closed or loading. */
  layout?: Layout;
  /** Add this to a time on the shared axis to get the time on the section's own clock. */
  offsetNs: number;
}

export type LoadedSection = Section & { layout: Layout };
export const MAIN = "main";
export const OTHER = "other";

export const isLoaded = (section: Section): section is LoadedSection => section.isOpen && section.layout !== undefined;

export const paramsOf = <Path, Query>({ runId, rank, traced }: Source, path?: Path, query?: Query) => ({
  params: { path: { run_id: runId, ...(path as Path) }, query: { rank, traced, ...(query as Query) } },
});

export const layoutQuery = (source: Source) =>
  queryOptions({
    queryKey: ["timeline", source],
    queryFn: () => dataOf(api.GET("/api/v1/runs/{run_id}/timeline", paramsOf(source))),
    staleTime: Infinity,
  });

export const spanQuery = (source: Source, span_id: number) =>
  queryOptions({
    queryKey: ["timeline", source, "span", span_id],
    queryFn: () => dataOf(api.GET("/api/v1/runs/{run_id}/timeline/spans/{span_id}", paramsOf(source, { span_id }))),
    staleTime: Infinity,
    gcTime: 10_000,
  });

export const summaryQuery = (source: Source, { fromNs, toNs }: TimeWindow) =>
  queryOptions({
    queryKey: ["timeline", source, "summary", fromNs, toNs],
    queryFn: () =>
      dataOf(api.GET("/api/v1/runs/{run_id}/timeline/summary", paramsOf(source, {}, { from_ns: fromNs, to_ns: toNs }))),
    staleTime: Infinity,
    gcTime: 10_000,
  });

/** The times are on the shared axis, not on the section's own clock. */
export const spanWindow = ({ offsetNs }: Section, span: Pick<Span, "start_ns" | "end_ns">) =>
  shifted({ fromNs: span.start_ns, toNs: span.end_ns }, -offsetNs);

export function wholeOf(sections: LoadedSection[]): TimeWindow {
  return {
    fromNs: Math.min(...sections.map(({ offsetNs }) => -offsetNs)),
    toNs: Math.max(...sections.map(({ layout, offsetNs }) => Math.max(layout.duration_ns, 1) - offsetNs)),
  };
}

interface Choices {
  /** The keys of the sections that the user has opened or closed, against their default. */
  toggledKeys: string[];
  otherRun?: string;
  /** All sections are aligned at the start of this step, which counts from 0. */
  step: number;
}

export function useSections(run: Schemas["Run"], main: Source, layout: Layout, choices: Choices): Section[] {
  const other = useQuery({ ...runQuery(choices.otherRun ?? ""), enabled: Boolean(choices.otherRun) }).data;
  const ranks = layout.ranks ?? [];
  const ownRank = main.rank ?? ranks[0];
  const rankTitle = ranks.length > 1 ? `Rank ${ownRank}` : "";
  const planned = [
    { key: MAIN, title: choices.otherRun ? `${run.name} ${rankTitle}` : rankTitle, source: main, isOpen: true },
    ...[choices.otherRun ?? []].flat().map((runId) => ({
      key: OTHER,
      title: other?.name ?? "Other run",
      source: { runId, traced: main.traced, edition: 0 },
      isOpen: true,
    })),
    ...ranks
      .filter((rank) => rank !== ownRank)
      .map((rank) => ({ key: `rank${rank}`, title: `Rank ${rank}`, source: { ...main, rank }, isOpen: false })),
  ].map((one) => ({ ...one, isOpen: one.isOpen !== choices.toggledKeys.includes(one.key) }));
  const loaded = useQueries({
    queries: planned.map(({ source, isOpen }) => ({ ...layoutQuery(source), enabled: isOpen })),
  });
  const startNs = ({ step_start_ns }: Layout) => step_start_ns[Math.min(choices.step, step_start_ns.length - 1)] ?? 0;
  return planned.map((one, index) => {
    const query = loaded[index]!;
    const { data } = query;
    return { ...one, layout: data, error: errorOf(query), offsetNs: data ? startNs(data) - startNs(layout) : 0 };
  });
}
