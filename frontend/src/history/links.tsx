import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import type { Schemas } from "../api/schemas";
import { dateTime } from "../ui/format";

type Point = Schemas["Point"];

export function SeriesLink(props: {
  project: string;
  name: string;
  hardware: string | null;
  className?: string;
  children: ReactNode;
}) {
  const { project, name, hardware, ...link } = props;
  return <Link to="/series" search={{ project, name, hardware: hardware ?? undefined }} {...link} />;
}

export function ProjectLink({ name, className }: { name: string; className?: string }) {
  return (
    <Link to="/project" search={{ name }} className={className}>
      {name}
    </Link>
  );
}

export function RunLink({ point }: { point: Point }) {
  return (
    <Link to="/runs/$runId" params={{ runId: point.run_id }}>
      {point.git_commit && <code>{point.git_commit.slice(0, 8)} </code>}
      {dateTime(point.created_at)}
    </Link>
  );
}

export function CompareLink({ base, next }: { base: Point; next: Point }) {
  return (
    <Link to="/compare" search={{ runs: `${base.run_id},${next.run_id}` }}>
      Compare
    </Link>
  );
}
