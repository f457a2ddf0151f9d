import { type KeyboardEvent, type MouseEvent, useEffect, useEffectEvent, useMemo, useRef, useState } from "react";
import type { Schemas } from "../api/client";
import { Problem } from "../ui/states";
import { useTheme } from "../ui/theme";
import { AXIS_PX, type Hit, hitTest, rowTopsPx, type Scene, trackHeightPx } from "./geometry";
import { paintAxis, paintSpans } from "./paint";
import { SpanFacts } from "./SpanFacts";
import { Tiles } from "./tiles";
import { around, panned, type TimeWindow, zoomed } from "./window";

const FETCH_DELAY_MS = 40;
const TOOLTIP_PX = 440;
const KEYS: Record<string, (window: TimeWindow) => TimeWindow> = {
  w: (window) => zoomed(window, 0.7),
  s: (window) => zoomed(window, 1 / 0.7),
  a: (window) => panned(window, -0.15),
  d: (window) => panned(window, 0.15),
};

interface Props {
  runId: string;
  rank: number | null;
  layout: Schemas["Layout"];
  window: TimeWindow;
  onMove: (change: (window: TimeWindow) => TimeWindow) => void;
  selected: Hit | null;
  onSelect: (hit: Hit | null) => void;
}

export function TimelineCanvas({ runId, rank, layout, window, onMove, selected, onSelect }: Props) {
  const axis = useRef<HTMLCanvasElement>(null);
  const spans = useRef<HTMLCanvasElement>(null);
  const drag = useRef<{ xPx: number; movedPx: number }>(null);
  const theme = useTheme();
  const [widthPx, setWidthPx] = useState(0);
  const [arrival, setArrival] = useState<{ error: Error | null }>({ error: null });
  const [hover, setHover] = useState<{ hit: Hit; leftPx: number; topPx: number } | null>(null);
  const tiles = useMemo(() => new Tiles(runId, rank, layout, (error) => setArrival({ error })), [runId, rank, layout]);
  const tops = useMemo(() => rowTopsPx(layout), [layout]);
  const heightPx = layout.tracks.reduce((sum, track) => sum + trackHeightPx(track), 0);
  const scene = (): Scene => ({ window, widthPx, rowTopsPx: tops, patches: tiles.patches(window, widthPx) });

  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidthPx(entry!.contentRect.width));
    observer.observe(spans.current!);
    return () => observer.disconnect();
  }, []);

  useEffect(() => {
    const timer = setTimeout(() => widthPx && tiles.request(window, widthPx), FETCH_DELAY_MS);
    return () => clearTimeout(timer);
  }, [tiles, window, widthPx]);

  const paint = useEffectEvent(() => {
    if (!widthPx) return;
    paintAxis(axis.current!, scene());
    paintSpans(spans.current!, scene(), heightPx, selected);
  });
  useEffect(() => paint(), [window, widthPx, arrival, selected, theme]);

  // React's own wheel listener is passive, and could not keep the page from scrolling.
  useEffect(() => {
    const canvas = spans.current!;
    function onWheel(event: WheelEvent) {
      event.preventDefault();
      setHover(null);
      const sidewaysPx = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        onMove((window) => panned(window, sidewaysPx / canvas.clientWidth));
      } else {
        const anchor = event.offsetX / canvas.clientWidth;
        onMove((window) => zoomed(window, Math.exp(event.deltaY * (event.ctrlKey ? 0.01 : 0.003)), anchor));
      }
    }
    canvas.addEventListener("wheel", onWheel, { passive: false });
    return () => canvas.removeEventListener("wheel", onWheel);
  }, [onMove]);

  const hitAt = ({ nativeEvent }: MouseEvent) => hitTest(scene(), nativeEvent.offsetX, nativeEvent.offsetY);

  function onPointerMove(event: MouseEvent) {
    if (drag.current && event.buttons) {
      const shiftPx = drag.current.xPx - event.clientX;
      const movedPx = drag.current.movedPx + Math.abs(shiftPx) + Math.abs(event.movementY);
      drag.current = { xPx: event.clientX, movedPx };
      event.currentTarget.parentElement!.scrollTop -= event.movementY;
      onMove((window) => panned(window, shiftPx / widthPx));
      setHover(null);
      return;
    }
    const hit = hitAt(event);
    const leftPx = Math.min(event.clientX + 14, innerWidth - TOOLTIP_PX);
    setHover(hit && { hit, leftPx, topPx: Math.min(event.clientY + 16, innerHeight - 220) });
  }

  function onDoubleClick(event: MouseEvent) {
    const hit = hitAt(event);
    if (hit) onMove(() => around(hit.tile.start_ns[hit.entry]!, hit.tile.end_ns[hit.entry]!));
  }

  function onKeyDown(event: KeyboardEvent) {
    const change = KEYS[event.key.toLowerCase()];
    if (change && !event.ctrlKey && !event.metaKey) onMove(change);
  }

  return (
    <>
      <Problem error={arrival.error} />
      <div className="panel timeline">
        <div className="axis" />
        <canvas ref={axis} className="axis" style={{ height: AXIS_PX }} />
        <div>
          {layout.tracks.map((track) => (
            <div key={track.first_row} className="track" style={{ height: trackHeightPx(track) }} title={track.name}>
              {track.name}
            </div>
          ))}
        </div>
        <canvas
          ref={spans}
          style={{ height: heightPx }}
          tabIndex={0}
          role="img"
          aria-label="Timeline"
          aria-busy={!widthPx || !tiles.isComplete(window, widthPx)}
          onKeyDown={onKeyDown}
          onPointerEnter={({ currentTarget }) => currentTarget.focus({ preventScroll: true })}
          onPointerDown={(event) => {
            event.currentTarget.setPointerCapture(event.pointerId);
            drag.current = { xPx: event.clientX, movedPx: 0 };
          }}
          onPointerMove={onPointerMove}
          onPointerLeave={() => setHover(null)}
          onClick={(event) => (drag.current?.movedPx ?? 0) < 4 && onSelect(hitAt(event))}
          onDoubleClick={onDoubleClick}
        />
      </div>
      {hover && (
        <div className="panel padded tooltip" role="tooltip" style={{ left: hover.leftPx, top: hover.topPx }}>
          <SpanFacts hit={hover.hit} />
        </div>
      )}
    </>
  );
}
