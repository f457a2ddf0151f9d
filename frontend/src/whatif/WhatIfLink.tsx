import { Link, useMatch } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { useRun } from "../report/RunContext";
import { hasTarget, isSync, withTarget } from "./scales";
import { targetText } from "./targets";

interface Props {
  target: string;
  children?: ReactNode;
}

/** Link to the what-if page with a target halved. On that page, the target joins the changes that are there. */
export function WhatIfLink({ target, children }: Props) {
  const { run, rank } = useRun();
  const search = useMatch({ from: "/runs/$runId/what-if", shouldThrow: false, select: (match) => match.search });
  if (hasTarget(search?.scale ?? [], target)) return <span className="muted">chosen</span>;
  const title = `What if: ${targetText(target)} ${isSync(target) ? "removed" : "halved"}`;
  return (
    <Link
      to="/runs/$runId/what-if"
      params={{ runId: run.id }}
      search={{ rank, by: search?.by, scale: withTarget(search?.scale ?? [], target) }}
      onClick={() => search && document.querySelector("main")?.scrollTo(0, 0)}
      aria-label={children ? undefined : title}
      title={title}
    >
      {children ?? "What if"}
    </Link>
  );
}
