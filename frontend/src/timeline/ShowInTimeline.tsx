import { Link } from "@tanstack/react-router";
import { use } from "react";
import { RunContext } from "../report/RunContext";

/** A link outside a run's page names the run to show, and optionally another to stack under it. */
export interface Runs {
  runId: string;
  other?: string;
}

interface Props {
  /** A search, such as `op:aten::mm`. */
  q: string | null | undefined;
  runs?: Runs;
  children?: string;
}

/** Link to a search in the timeline. Without children the link is an icon, for a table's row. */
export function ShowInTimeline({ q, runs, children }: Props) {
  const { run, rank } = use(RunContext) ?? {};
  const runId = runs?.runId ?? run?.id;
  if (!q || !runId || run?.is_pruned) return children;
  const icon = { className: "to-timeline", "aria-label": "Show in timeline" };
  return (
    <Link
      to="/runs/$runId/timeline"
      params={{ runId }}
      search={{ q, rank: runs ? undefined : rank, with: runs?.other && `run-${runs.other}` }}
      title="Show in timeline"
      {...(children ? {} : icon)}
    >
      {children ?? (
        <svg viewBox="0 0 14 14" width={14} height={14} aria-hidden>
          <path d="M0 1h14v3H0zM1 5.5h7v3H1zM9.5 5.5H13v3H9.5zM3 10h4v3H3z" fill="currentColor" />
        </svg>
      )}
    </Link>
  );
}
