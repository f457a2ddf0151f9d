import { getRouteApi, Outlet, useLocation } from "@tanstack/react-router";
import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { RunContext } from "../report/RunContext";
import { RunTabs } from "../runs/RunTabs";
import { Empty, Title } from "../ui/states";
import { OFFLINE_REPORT, OFFLINE_RUN_ID } from "./report";

const route = getRouteApi("/runs/$runId");

function runOf(name: string, { provenance, steps, gradient }: Schemas["Report"]): Schemas["Run"] {
  return {
    id: OFFLINE_RUN_ID,
    name,
    git_commit: provenance.git_commit,
    git_branch: provenance.git_branch,
    hardware: provenance.hardware,
    processes: steps.by_process.length || 1,
    step_us: steps.median_us,
    unprofiled_step_us: steps.unprofiled_median_us,
    gradient_ratio: gradient.ratio,
    status: "ready",
    has_report: true,
    // The run has timings but no timeline, just like one whose trace was deleted by retention.
    is_pruned: true,
    // The remaining fields belong to a server, and no view of an offline report shows them.
    project: "",
    tags: [],
    notes: "",
    is_baseline: false,
    error: null,
    edition: 0,
    waiting: null,
    is_stalled: false,
    progress: null,
    created_at: "",
    size_bytes: 0,
    parts: 0,
    world_size: null,
    costliest: null,
    disturbance: null,
    verdict: null,
    finding_count: null,
    top_finding: null,
  };
}

/** This replaces `RunPage` in an offline report. */
export function OfflineRunPage() {
  const { name, reports, ranks } = OFFLINE_REPORT!;
  const { rank } = route.useSearch();
  const held = rank === undefined ? reports[0] : reports.find((report) => (report.rank ?? 0) === rank);
  const shown = useMemo(() => {
    const report = { ...(held ?? reports[0]!), ranks };
    return { run: runOf(name, report), report, rank: held && rank, shortened: [] };
  }, [held, rank, name, reports, ranks]);
  const isTimeline = useLocation().pathname.endsWith("/timeline");
  return (
    <RunContext value={shown}>
      <Title>{name}</Title>
      <div className="run-title">
        <h1 title={name}>{name}</h1>
        <p className="muted">{shown.run.hardware}</p>
      </div>
      <RunTabs />
      {!held && (
        <p className="notice" role="status">
          Rank {rank} is not in this file, so this is rank {shown.report.rank ?? 0}. The file holds the tables of{" "}
          {reports.length > 1 ? "ranks " : "rank "}
          {reports
            .map((report) => report.rank ?? 0)
            .sort((a, b) => a - b)
            .join(", ")}
          . To write one with another, pass <code>--rank</code>.
        </p>
      )}
      {isTimeline ? <Empty title="An offline report has no timeline" /> : <Outlet />}
    </RunContext>
  );
}
