import { type KeyboardEvent, memo, type SyntheticEvent, useEffect, useMemo, useRef, useState } from "react";
import { useRun } from "../report/RunContext";
import { counted } from "../ui/format";
import { Swatch } from "../ui/phases";
import { BoxTip, type Pointed } from "./BoxTip";
import { timeAndShare, timeText } from "./figures";
import { type Box, layOut, MOST_DEPTH, neighbour, timeOf, type Way } from "./layout";
import type { Node } from "./tree";

const ROW_PX = 22;
const WAYS = ["forward", "backward"] as const;

export function FlameGraph({ top, onZoom }: { top: Node; onZoom: (node: Node) => void }) {
  const fullUs = Math.max(top.forward_us, top.backward_us);
  const boxes = useMemo(() => WAYS.flatMap((way) => layOut(top, way, fullUs)), [top, fullUs]);
  const [lastPointed, setPointed] = useState<Pointed>();
  const [focusedKey, setFocusedKey] = useState<string>();
  const pointed = lastPointed && boxes.includes(lastPointed.box) ? lastPointed : undefined;
  const tabStop = boxes.find(({ key }) => key === focusedKey) ?? boxes[0];
  const graph = useRef<HTMLDivElement>(null);
  const focus = (box?: Box) => graph.current!.querySelector<HTMLElement>(`[data-key="${box?.key}"]`)?.focus();
  const boxOf = ({ target }: SyntheticEvent) =>
    boxes.find(({ key }) => key === (target as HTMLElement).closest("button")?.dataset.key);

  // A zoom can remove the element that had the focus.
  const shownTop = useRef(top);
  useEffect(() => {
    if (shownTop.current !== top && document.activeElement === document.body) focus(tabStop);
    shownTop.current = top;
  });

  const onKeyDown = (event: KeyboardEvent) => {
    const from = boxOf(event);
    if (!from || !event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
    event.preventDefault();
    focus(neighbour(boxes, from, event.key));
  };
  return (
    <div
      ref={graph}
      className="flame"
      onKeyDown={onKeyDown}
      onClick={(event) => {
        const box = boxOf(event);
        if (box) onZoom(box.node);
      }}
      onPointerMove={(event) => {
        const box = boxOf(event);
        setPointed(box && { box, xPx: event.clientX, yPx: event.clientY });
      }}
      onPointerLeave={() => setPointed(undefined)}
      onFocus={(event) => {
        const box = boxOf(event);
        const { left, bottom } = event.target.getBoundingClientRect();
        setFocusedKey(box?.key);
        if (box && event.target.matches(":focus-visible")) setPointed({ box, xPx: left, yPx: bottom - 8 });
      }}
      onBlur={() => setPointed(undefined)}
    >
      {WAYS.map((way) => (
        <Half
          key={way}
          {...{ top, way, fullUs, tabStop }}
          boxes={boxes.filter((box) => box.way === way)}
          lit={pointed?.box}
        />
      ))}
      {pointed && <BoxTip {...pointed} />}
    </div>
  );
}

interface HalfProps {
  top: Node;
  way: Way;
  boxes: Box[];
  fullUs: number;
  tabStop?: Box;
  lit?: Box;
}

function Half({ top, way, boxes, fullUs, tabStop, lit }: HalfProps) {
  const { report } = useRun();
  const rows = boxes.reduce((most, { depth }) => Math.max(most, depth + 1), 0);
  const goesOn = boxes.some(({ depth, node, narrow }) => depth + 1 === MOST_DEPTH && !narrow && node.children.length);
  const title = way === "forward" ? "Forward" : "Backward";
  const hasNone = way === "backward" && report.gradient.nodes === 0 && !report.flame?.lacks_backward;
  return (
    <div className={`flame-half ${way}`} role="group" aria-label={title}>
      <p>
        <Swatch phase={way} />
        <span className="strong">{title}</span>
        <span className="muted aside">
          {hasNone ? "none was recorded in these steps" : timeAndShare(timeOf(top, way), way, report)}
        </span>
        {goesOn && <span className="muted aside">Zoom in for deeper levels</span>}
      </p>
      <div className="flame-rows" style={{ height: rows * ROW_PX }}>
        {boxes.map((box) => (
          <FlameBar
            key={box.key}
            box={box}
            fullUs={fullUs}
            isTabStop={box === tabStop}
            isLit={box.node === lit?.node && !box.narrow === !lit.narrow}
          />
        ))}
      </div>
    </div>
  );
}

interface BarProps {
  box: Box;
  fullUs: number;
  isTabStop: boolean;
  isLit: boolean;
}

const FlameBar = memo(function FlameBar({ box, fullUs, isTabStop, isLit }: BarProps) {
  const { node, way, narrow, skipped } = box;
  const time = timeText(box.us, way, useRun().report);
  const label = narrow ? counted(narrow, "narrow item") : node.label.replace(/^aten::/, "");
  const notes = [!narrow && node.detail, skipped && `through ${skipped} more callers`].filter(Boolean);
  return (
    <button
      className={`flame-bar ${narrow ? "folded" : node.kind}${isLit ? " lit" : ""}`}
      data-key={box.key}
      tabIndex={isTabStop ? 0 : -1}
      aria-label={[narrow ? label : node.name, ...notes, time].join(", ")}
      style={{
        left: `${(100 * box.startUs) / fullUs}%`,
        width: `${(100 * box.us) / fullUs}%`,
        height: ROW_PX - 1,
        [way === "forward" ? "bottom" : "top"]: box.depth * ROW_PX,
      }}
    >
      <span className="clip">
        {label}
        {notes.length > 0 && <small> {notes.join(" · ")}</small>}
      </span>{" "}
      <small className="time">{time}</small>
    </button>
  );
});
