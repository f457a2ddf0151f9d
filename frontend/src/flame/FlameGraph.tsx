import { type KeyboardEvent, memo, type SyntheticEvent, useEffect, useMemo, useRef, useState } from "react";
import { useRun } from "../report/RunContext";
import { counted } from "../ui/format";
import { Swatch } from "../ui/phases";
import { Place } from "../ui/Place";
import { BoxTooltip, type Hover } from "./BoxTooltip";
import { timeAndShare, timeText, TITLES } from "./format";
import { type Box, layOut, MAX_DEPTH, neighbour, PASSES, timeOf, type Pass } from "./layout";
import type { Node } from "./tree";

const ROW_PX = 22;

export function FlameGraph({ top, onZoom }: { top: Node; onZoom: (node: Node) => void }) {
  const fullUs = Math.max(top.forward_us, top.backward_us, top.python_us);
  const boxes = useMemo(() => PASSES.flatMap((pass) => layOut(top, pass, fullUs)), [top, fullUs]);
  const [lastHover, setHover] = useState<Hover>();
  const [focusedKey, setFocusedKey] = useState<string>();
  const hover = lastHover && boxes.includes(lastHover.box) ? lastHover : undefined;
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
        setHover(box && { box, xPx: event.clientX, yPx: event.clientY });
      }}
      onPointerLeave={() => setHover(undefined)}
      onFocus={(event) => {
        const box = boxOf(event);
        const { left, bottom } = event.target.getBoundingClientRect();
        setFocusedKey(box?.key);
        if (box && event.target.matches(":focus-visible")) setHover({ box, xPx: left, yPx: bottom - 8 });
      }}
      onBlur={() => setHover(undefined)}
    >
      {PASSES.filter((pass) => pass !== "python" || top.python_us > 0).map((pass) => (
        <Half
          key={pass}
          {...{ top, pass, fullUs, tabStop }}
          boxes={boxes.filter((box) => box.pass === pass)}
          highlighted={hover?.box}
        />
      ))}
      {hover && <BoxTooltip {...hover} />}
    </div>
  );
}

interface HalfProps {
  top: Node;
  pass: Pass;
  boxes: Box[];
  fullUs: number;
  tabStop?: Box;
  highlighted?: Box;
}

function Half({ top, pass, boxes, fullUs, tabStop, highlighted }: HalfProps) {
  const { report } = useRun();
  const rows = boxes.reduce((most, { depth }) => Math.max(most, depth + 1), 0);
  const hasDeeperLevels = boxes.some(
    ({ depth, node, narrow }) => depth + 1 === MAX_DEPTH && !narrow && node.children.length,
  );
  const title = TITLES[pass];
  const hasNone = pass === "backward" && report.gradient.nodes === 0 && !report.flame?.lacks_backward;
  return (
    <div className={`flame-half ${pass}`} role="group" aria-label={title}>
      <p>
        <Swatch phase={pass} />
        <span className="strong">{title}</span>
        <span className="muted aside">
          {hasNone ? "none was recorded in these steps" : timeAndShare(timeOf(top, pass), pass, report)}
        </span>
        {hasDeeperLevels && <span className="muted aside">Zoom in for deeper levels</span>}
      </p>
      <div className="flame-rows" style={{ height: rows * ROW_PX }}>
        {boxes.map((box) => (
          <FlameBar
            key={box.key}
            box={box}
            fullUs={fullUs}
            isTabStop={box === tabStop}
            isHighlighted={box.node === highlighted?.node && !box.narrow === !highlighted.narrow}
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
  isHighlighted: boolean;
}

const FlameBar = memo(function FlameBar({ box, fullUs, isTabStop, isHighlighted }: BarProps) {
  const { node, pass, narrow, skipped } = box;
  const time = timeText(box.us, pass, useRun().report);
  const name = node.kind !== "root" ? node.label : pass === "python" ? "All Python" : "All ops";
  const label = narrow ? counted(narrow, "narrow item") : name.replace(/^aten::/, "");
  const through = skipped && `through ${skipped} more callers`;
  const notes = [!narrow && node.detail, through].filter(Boolean);
  const { kind, file, line } = node;
  const place = !narrow && kind === "function" && file !== null && line !== null && { file, line };
  const shown = place ? [through].filter(Boolean) : notes;
  return (
    <button
      className={`flame-bar ${narrow ? "folded" : node.kind}${isHighlighted ? " lit" : ""}`}
      data-key={box.key}
      tabIndex={isTabStop ? 0 : -1}
      aria-label={[narrow || node.kind === "root" ? label : node.name, ...notes, time].join(", ")}
      style={{
        left: `${(100 * box.startUs) / fullUs}%`,
        width: `${(100 * box.us) / fullUs}%`,
        height: ROW_PX - 1,
        [pass === "forward" ? "bottom" : "top"]: box.depth * ROW_PX,
      }}
    >
      <span className="clip">
        {label}
        {shown.length > 0 && <small> {shown.join(" · ")}</small>}
      </span>{" "}
      {place && (
        <small className="defined-at">
          <Place place={place} />
        </small>
      )}
      <small className="time">{time}</small>
    </button>
  );
});
