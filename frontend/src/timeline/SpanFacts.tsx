import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { Facts } from "../ui/Facts";
import { bytes, count, duration } from "../ui/format";
import { Place } from "../ui/Place";
import { CAUSES, causeTitle } from "../whatif/causes";
import type { Hit } from "./geometry";
import type { Point } from "./gestures";
import { holdsCauses } from "./lanes";
import type { LoadedSection, Span } from "./sections";

export type Fact = [name: string, value: ReactNode];

const TOOLTIP_PX = 440;
const RUNS_OF_OPS = ["modules", "lines"];

export const durationOf = (span: Span) => duration((span.end_ns - span.start_ns) / 1e3);

const isCause = ({ layout }: LoadedSection, { row }: Span) => layout.tracks.some((track) => holdsCauses(track, row));

export const titleOf = (section: LoadedSection, span: Span) =>
  isCause(section, span) ? causeTitle(span.name) : span.name;

export function SpanFacts({ section, span, more }: { section: LoadedSection; span: Span; more: Fact[] }) {
  const { layout, source } = section;
  const { file, line } = span;
  const place = file !== null && line !== null && <Place place={{ file, line }} />;
  const kind = layout.tracks.findLast(({ first_row }) => first_row <= span.row)?.kind ?? "";
  const facts: Fact[] = [
    ["Critical path", isCause(section, span) && CAUSES.get(span.name)?.meaning],
    ["In use", kind === "memory" && bytes(span.value)],
    [RUNS_OF_OPS.includes(kind) ? "First to last op" : "Duration", durationOf(span)],
    ["Starts at", `${(span.start_ns / 1e6).toFixed(6)} ms`],
    ["Phase", span.phase],
    ["Part of", span.role],
    ["Forward op", span.op !== span.name && span.op],
    [
      "Line",
      place && layout.has_source ? (
        <Link to="/runs/$runId/source" params={{ runId: source.runId }} search={{ file, line, rank: source.rank }}>
          {place}
        </Link>
      ) : (
        place
      ),
    ],
    ["Function", span.function],
    ["Module", span.module !== span.name && span.module],
    ["Shapes", span.shape],
    ...more,
  ];
  return <Facts facts={facts.filter(([, value]) => Boolean(value))} />;
}

export function Tooltip({ hit, at }: { hit: Hit; at: Point }) {
  const left = Math.max(Math.min(at.xPx + 14, innerWidth - TOOLTIP_PX), 0);
  const upright = at.yPx < innerHeight / 2 ? { top: at.yPx + 16 } : { bottom: innerHeight - at.yPx + 12 };
  const others: Fact = ["Also here", hit.count > 1 && `${count(hit.count - 1)} more; zoom in to see them`];
  return (
    <div className="panel padded tooltip" role="tooltip" style={{ left, ...upright }}>
      <code className="span-name">{titleOf(hit.section, hit.span)}</code>
      <SpanFacts {...hit} more={[others]} />
    </div>
  );
}
