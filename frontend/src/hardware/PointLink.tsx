import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { useRun } from "../report/RunContext";
import { holdsSource } from "../report/source";
import type { Point } from "./points";

/** Link to a point's line in the source, or else to its row in the table of lines or of ops. */
export function PointLink({ point, label, children }: { point: Point; label?: string; children: ReactNode }) {
  const { run, report, rank } = useRun();
  const { place, name } = point;
  if (place && holdsSource(report)) {
    return (
      <Link to="/runs/$runId/source" params={{ runId: run.id }} search={{ ...place, rank }} aria-label={label}>
        {children}
      </Link>
    );
  }
  const [table, q] = place ? ["lines", `${place.file}:${place.line}`] : ["ops", name];
  return (
    <Link to="/runs/$runId/$table" params={{ runId: run.id, table }} search={{ q, rank }} aria-label={label}>
      {children}
    </Link>
  );
}
