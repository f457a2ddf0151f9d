import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { useRun } from "./RunContext";
import { holdsSource } from "./source";

export interface SourceLocation {
  file: string;
  line: number;
}

interface Props {
  place: SourceLocation;
  /** Whether to leave out the folders, so that a long path does not push the line number out of view. */
  short?: boolean;
  /** The rank whose times to show beside the source, if it is not the current one. */
  rank?: number | null;
  children?: ReactNode;
}

/** Link a library's line to the user's own line that led to it. */
export function CalledFrom({ place }: { place: SourceLocation | null | undefined }) {
  return (
    place && (
      <span className="muted aside">
        from{" "}
        <code>
          <LineLink place={place} short />
        </code>
      </span>
    )
  );
}

export function LineLink({ place: { file, line }, short = false, rank, children }: Props) {
  const { run, report } = useRun();
  const text = children ?? `${short ? file.slice(file.lastIndexOf("/") + 1) : file}:${line}`;
  if (!holdsSource(report)) return <span title={`${file}:${line}`}>{text}</span>;
  const search = typeof rank === "number" ? { file, line, rank } : { file, line };
  return (
    <Link to="/runs/$runId/source" params={{ runId: run.id }} search={search} title={`${file}:${line}`}>
      {text}
    </Link>
  );
}
