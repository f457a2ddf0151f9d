import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useCallback, useEffect, useState } from "react";
import type { Schemas } from "../api/client";
import { layoutQuery } from "../api/queries";
import { useRun } from "../report/RunContext";
import { duration } from "../ui/format";
import { Legend } from "../ui/phases";
import { Loaded } from "../ui/states";
import type { Hit } from "./geometry";
import { SpanFacts } from "./SpanFacts";
import { TimelineCanvas } from "./TimelineCanvas";
import { around, clamped, type TimeWindow, zoomed } from "./window";

const route = getRouteApi("/runs/$runId/timeline");
const URL_DELAY_MS = 250;

export function TimelinePage() {
  const { run, report } = useRun();
  const query = useQuery(layoutQuery(run.id, report.rank));
  return <Loaded query={query}>{(layout) => <Timeline key={report.rank} runId={run.id} layout={layout} />}</Loaded>;
}

function Timeline({ runId, layout }: { runId: string; layout: Schemas["Layout"] }) {
  const { duration_ns, step_start_ns, step_end_ns } = layout;
  const { from, to } = route.useSearch();
  const navigate = route.useNavigate();
  const stepWindow = (step: number) => around(step_start_ns[step]!, step_end_ns[step]!);
  const [first] = useState(() =>
    clamped(from !== undefined && to !== undefined ? { fromNs: from, toNs: to } : stepWindow(0), duration_ns),
  );
  const [window, setWindow] = useState(first);
  const [selected, setSelected] = useState<Hit | null>(null);
  const move = useCallback(
    (change: (window: TimeWindow) => TimeWindow) => setWindow((before) => clamped(change(before), duration_ns)),
    [duration_ns],
  );
  useEffect(() => {
    if (window === first) return;
    const search = { from: Math.round(window.fromNs), to: Math.round(window.toNs) };
    const timer = setTimeout(() => void navigate({ search, replace: true, resetScroll: false }), URL_DELAY_MS);
    return () => clearTimeout(timer);
  }, [window, first, navigate]);

  return (
    <>
      <div className="toolbar">
        <select
          aria-label="Go to step"
          value=""
          onChange={({ target }) => move(() => stepWindow(Number(target.value)))}
        >
          <option value="" hidden>
            Go to step
          </option>
          {step_start_ns.map((_, step) => (
            <option key={step} value={step}>
              Step {step + 1}
            </option>
          ))}
        </select>
        <button onClick={() => move((window) => zoomed(window, 0.5))}>Zoom in</button>
        <button onClick={() => move((window) => zoomed(window, 2))}>Zoom out</button>
        <button onClick={() => move(() => ({ fromNs: 0, toNs: duration_ns }))}>Show all</button>
        <output className="muted grow" aria-label="Window">
          {duration((window.toNs - window.fromNs) / 1e3)} of {duration(duration_ns / 1e3)}
        </output>
        <Legend />
      </div>
      <TimelineCanvas
        runId={runId}
        rank={useRun().report.rank}
        layout={layout}
        window={window}
        onMove={move}
        selected={selected}
        onSelect={setSelected}
      />
      <section className="panel padded selection" aria-label="Selected span">
        {selected ? (
          <SpanFacts hit={selected} />
        ) : (
          <p className="muted">
            Click a span for its op, line and shapes; double-click to zoom to it. Scroll or press W and S to zoom; drag
            or press A and D to pan.
          </p>
        )}
      </section>
    </>
  );
}
