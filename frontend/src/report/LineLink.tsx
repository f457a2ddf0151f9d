import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { useRun } from "./RunContext";

export interface Place {
  file: string;
  line: number;
}

export function LineLink({ place: { file, line }, children }: { place: Place; children?: ReactNode }) {
  return (
    <Link
      to="/runs/$runId/source"
      params={{ runId: useRun().run.id }}
      search={{ file, line }}
      title={`${file}:${line}`}
    >
      {children ?? `${file}:${line}`}
    </Link>
  );
}
