import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { Place, placeText, type SourceLocation } from "../ui/Place";
import { useRun } from "./RunContext";
import { holdsSource } from "./source";

interface Props {
  place: SourceLocation;
  /** Whether to leave out the folders. */
  short?: boolean;
  /** The rank whose times to show beside the source, if it is not the current one. */
  rank?: number | null;
  children?: ReactNode;
}

/** Link a library's line to the user's own line that led to it. */
export function CalledFrom({ place }: { place: SourceLocation | null | undefined }) {
  return (
    place && (
      <span className="muted aside called-from">
        from{" "}
        <code>
          <LineLink place={place} short />
        </code>
      </span>
    )
  );
}

export function LineLink({ place, short = false, rank, children }: Props) {
  const { run, report, rank: current } = useRun();
  const text = children ?? <Place place={place} short={short} />;
  if (!holdsSource(report)) return text;
  const search = { file: place.file, line: place.line, rank: rank ?? current };
  return (
    <Link to="/runs/$runId/source" params={{ runId: run.id }} search={search} title={placeText(place)}>
      {text}
    </Link>
  );
}
