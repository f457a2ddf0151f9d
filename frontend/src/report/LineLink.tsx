import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { useRun } from "./RunContext";

export interface Place {
  file: string;
  line: number;
}

export function LineLink({ place: { file, line }, children }: { place: Place; children?: ReactNode }) {
  const { run, report } = useRun();
  // A stock trace can name a line, but holds no source.
  if (!report.provenance.command) return <span title={`${file}:${line}`}>{children ?? `${file}:${line}`}</span>;
  return (
    <Link to="/runs/$runId/source" params={{ runId: run.id }} search={{ file, line }} title={`${file}:${line}`}>
      {children ?? `${file}:${line}`}
    </Link>
  );
}
