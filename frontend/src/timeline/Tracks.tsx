import { type KeyboardEvent, useEffect, useEffectEvent, useLayoutEffect, useRef, useState } from "react";
import { ErrorNotice } from "../ui/states";
import { useTheme } from "../ui/theme";
import { AXIS_PX, paintAxis } from "./axis";
import { prepareCanvas, useSize } from "./canvas";
import { type Hit, hitTest, type Scene } from "./geometry";
import { type Move, type Point, useDrag, useWheel } from "./gestures";
import { useMovingKeys } from "./keys";
import { heightOf, type Lane, laneAt, laneOfRow, laneTopPx, pinnedPx, rowTopPx, type TrackLane } from "./lanes";
import { paintRange, paintSelection } from "./marks";
import { Minimap } from "./Minimap";
import { neighbour } from "./neighbours";
import { paintTracks } from "./paint";
import { type LoadedSection, spanWindow } from "./sections";
import type { Selected } from "./Selection";
import { Tooltip } from "./SpanFacts";
import { type TileSource, TileCache } from "./tiles";
import { labelsPx, TrackLabels } from "./TrackLabels";
import { type Change, toggled, type View } from "./view";
import { around, nsAt, type TimeWindow } from "./window";

const FETCH_DELAY_MS = 30;
const RETRY_MS = 2000;

interface Props {
  main: LoadedSection;
  lanes: Lane[];
  view: View;
  change: Change;
  window: TimeWindow;
  whole: TimeWindow;
  onMove: Move;
  selected?: Selected;
  /** Whether a span is selected and its details are still loading. */
  isSelecting: boolean;
  /** The selection is scrolled into view each time this increases. */
  revealCount: number;
}

export function Tracks({
  main,
  lanes,
  view,
  change,
  window,
  whole,
  onMove,
  selected,
  isSelecting,
  revealCount,
}: Props) {
  const [scroller, setScroller] = useState<HTMLElement | null>(null);
  const [canvas, setCanvas] = useState<HTMLCanvasElement | null>(null);
  const [axis, setAxis] = useState<HTMLCanvasElement | null>(null);
  const size = useSize(scroller);
  const [scrollPx, setScrollPx] = useState(0);
  const [arrival, setArrival] = useState<{ error: Error | null }>({ error: null });
  const [tiles] = useState(() => new TileCache((error) => setArrival({ error })));
  const [hover, setHover] = useState<{ hit: Hit; at: Point } | null>(null);
  const [marking, setMarking] = useState<TimeWindow>();
  const zoomAnchor = useRef(0.5);
  const theme = useTheme();

  const namesPx = labelsPx(size.widthPx);
  const [widthPx, heightPx] = [size.widthPx - namesPx, Math.min(size.heightPx, heightOf(lanes))];
  const scene: Scene = { window, widthPx, heightPx, scrollPx, lanes, tiles, q: view.q };
  const visibleLanes = lanes.filter((lane): lane is TrackLane => {
    const topPx = laneTopPx(lane, scrollPx);
    return lane.track !== undefined && topPx < heightPx && topPx + lane.heightPx > 0;
  });
  const sections = [...new Map(visibleLanes.map(({ section }) => [section.key, section])).values()];
  const tileSourcesOf = (section: LoadedSection): TileSource[] =>
    view.q ? [{ section }, { section, q: view.q }] : [{ section }];
  const tileSources = sections.flatMap(tileSourcesOf);

  const request = useEffectEvent(() => widthPx && void tiles.request(tileSources, scene, tileSourcesOf(main)));
  const fetchTimer = useRef<ReturnType<typeof setTimeout>>(undefined);
  const wanted = `${sections.map(({ key, offsetNs, source }) => [key, offsetNs, source.runId]).join()} ${view.q}`;
  // Requests are throttled rather than debounced, so that tiles arrive while a key is held down.
  useEffect(() => {
    fetchTimer.current ||= setTimeout(() => {
      fetchTimer.current = undefined;
      request();
    }, FETCH_DELAY_MS);
  }, [window.fromNs, window.toNs, widthPx, wanted]);
  useEffect(() => {
    if (!arrival.error) return;
    const timer = setTimeout(() => request(), RETRY_MS);
    return () => clearTimeout(timer);
  }, [arrival]);
  useEffect(() => () => tiles.abort(), [tiles]);

  const paint = useEffectEvent(() => {
    if (!canvas || !axis || !widthPx || !heightPx) return;
    paintAxis(prepareCanvas(axis, widthPx, AXIS_PX), scene);
    const context = prepareCanvas(canvas, widthPx, heightPx);
    paintTracks(context, scene, view.colouring);
    if (selected) paintSelection(context, scene, selected.section, selected.found);
    const range = marking ?? view.range;
    if (range) paintRange(context, scene, range);
  });
  useLayoutEffect(() => paint(), [lanes, size, scrollPx, arrival, marking, theme]);

  const showSelected = useEffectEvent(() => {
    const lane = selected && laneOfRow(lanes, selected.section, selected.found.span.row);
    if (!scroller || !lane || lane.isPinned) return;
    const topPx = rowTopPx(lane, selected.found.span.row, scroller.scrollTop);
    const [leastPx, mostPx] = [pinnedPx(lanes), scroller.clientHeight - lane.rowPx];
    if (topPx < leastPx || topPx > mostPx) scroller.scrollBy(0, topPx - (leastPx + mostPx) / 2);
  });
  useEffect(() => showSelected(), [selected?.found, revealCount, scroller]);

  const moveUnhovered: Move = (how) => {
    setHover(null);
    onMove(how);
  };
  const select = (hit: Hit | null) =>
    change({ span: hit ? { section: hit.section.key, id: hit.span.id } : undefined, range: undefined });
  function onMark(from: Point, to: Point, isDone: boolean, section = sections[0] ?? main) {
    // A drag can go past the canvas's edges, where there may be no recording, so it is clamped.
    const timeAt = (px: number) => Math.round(nsAt(scene, Math.min(Math.max(px, 0), widthPx)));
    const [fromNs, toNs] = [timeAt(Math.min(from.xPx, to.xPx)), timeAt(Math.max(from.xPx, to.xPx))];
    setMarking(isDone ? undefined : { fromNs, toNs });
    if (isDone && toNs > fromNs) change({ range: { fromNs, toNs, section: section.key }, span: undefined });
  }
  const trackAt = ({ yPx }: Point) => {
    const lane = laneAt(lanes, yPx, scrollPx);
    return lane?.track && lane;
  };
  const onTracks = useDrag({
    onMove: moveUnhovered,
    marks: ({ shiftKey }) => shiftKey,
    onMark: (from, to, isDone) => onMark(from, to, isDone, trackAt(from)?.section),
    onScroll: (byPx) => scroller?.scrollBy(0, byPx),
    onClick: (at) => {
      const lane = trackAt(at);
      if (lane?.isCollapsed) change({ toggledKeys: toggled(view.toggledKeys, lane.key) });
      else select(hitTest(scene, at.xPx, at.yPx));
    },
    onHover: (at, { clientX, clientY }) => {
      zoomAnchor.current = at ? at.xPx / widthPx : 0.5;
      const hit = at && hitTest(scene, at.xPx, at.yPx);
      setHover(hit && { hit, at: { xPx: clientX, yPx: clientY } });
    },
  });
  const onAxis = useDrag({ onMove, marks: () => true, onMark });
  useWheel(canvas, moveUnhovered);
  useWheel(axis, onMove);
  useMovingKeys(moveUnhovered, () => zoomAnchor.current);

  function onKeyDown(event: KeyboardEvent) {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const hit = !isSelecting && neighbour(scene, selected, event.key);
    if (hit) select(hit);
  }

  return (
    <>
      <ErrorNotice error={arrival.error} />
      <div className="panel timeline">
        <div className="ruler" style={{ paddingLeft: namesPx }}>
          <Minimap {...{ main, tiles, window, whole, widthPx, onMove }} q={view.q} changes={[arrival, size, theme]} />
          <canvas ref={setAxis} className="axis" style={{ width: widthPx, height: AXIS_PX }} {...onAxis} />
        </div>
        <div
          ref={setScroller}
          className="tracks"
          onScroll={({ currentTarget }) => setScrollPx(currentTarget.scrollTop)}
        >
          <TrackLabels lanes={lanes} view={view} change={change} widthPx={namesPx} />
          <canvas
            ref={setCanvas}
            style={{ width: widthPx, height: heightPx }}
            tabIndex={0}
            role="img"
            aria-label="Timeline"
            aria-description="The arrow keys select spans. Press ? for all keys."
            aria-busy={!widthPx || !tiles.isComplete(tileSources, scene)}
            {...onTracks}
            onKeyDown={onKeyDown}
            onDoubleClick={({ nativeEvent }) => {
              const hit = hitTest(scene, nativeEvent.offsetX, nativeEvent.offsetY);
              if (hit) moveUnhovered(() => around(spanWindow(hit.section, hit.span)));
            }}
          />
        </div>
      </div>
      {hover && <Tooltip {...hover} />}
    </>
  );
}
