import type { ReactNode } from "react";
import type { Schemas } from "../api/schemas";
import { count, duration } from "../ui/format";
import type { LoadedSection, Span } from "./sections";
import { durationOf, type Fact, SpanFacts, titleOf } from "./SpanFacts";

export interface Selected {
  section: LoadedSection;
  found: Schemas["Relations"];
}

interface Props {
  selected?: Selected;
  isSelecting: boolean;
  onGo: (section: LoadedSection, span: Span) => void;
  onFit: () => void;
  children: ReactNode;
}

export function Selection({ selected, isSelecting, children, ...actions }: Props) {
  return (
    <section className="panel padded selection" aria-label="Selected span" aria-live="polite" tabIndex={0}>
      {children}
      {selected ? (
        <Details {...selected} {...actions} />
      ) : isSelecting ? (
        <p className="muted">Loading…</p>
      ) : (
        <p className="muted">
          Click a span for its line, its kernels and its other half; <kbd>J</kbd> then jumps between forward and
          backward. Shift-drag for a table of what ran in a range. <kbd>?</kbd> lists the keys.
        </p>
      )}
    </section>
  );
}

function Details({ section, found, onGo, onFit }: Selected & Pick<Props, "onGo" | "onFit">) {
  const { span, counterpart, caller, work_count, work_ns, arrows = [] } = found;
  const link = (other?: Span | null) =>
    other && (
      <button className="link clip" title={other.name} onClick={() => onGo(section, other)}>
        {durationOf(other)} · {other.name}
      </button>
    );
  const isForward = counterpart?.phase === "backward" && counterpart.id > (caller ?? span).id;
  const work = arrows.find(({ kind, source }) => kind === "launch" && source.id === span.id)?.target;
  const more: Fact[] = [
    [isForward ? "Backward" : "Forward", link(counterpart)],
    ["Launched by", link(caller)],
    [
      "On the device",
      work_count && work_count > 1 && `${duration((work_ns ?? 0) / 1e3)} in ${count(work_count)} kernels and copies`,
    ],
    [work_count === 1 ? "On the device" : "Longest there", link(work)],
  ];
  return (
    <>
      <div className="toolbar">
        <code className="span-name grow" title={span.name}>
          {titleOf(section, span)}
        </code>
        {section.title && <span className="muted clip">{section.title}</span>}
        {counterpart && (
          <button onClick={() => onGo(section, counterpart)}>
            Go to {isForward ? "backward" : "forward"} <kbd>J</kbd>
          </button>
        )}
        <button onClick={onFit}>
          Fit <kbd>F</kbd>
        </button>
      </div>
      <SpanFacts section={section} span={span} more={more} />
    </>
  );
}
