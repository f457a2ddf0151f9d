import { getRouteApi } from "@tanstack/react-router";
import { useMemo } from "react";
import { Chart } from "../charts/Chart";
import { Panel } from "../ui/Panel";
import { Waiting } from "../ui/states";
import { memoryPlot, stepPlot, throughputPlot } from "./plots";
import type { Watch } from "./queries";

const route = getRouteApi("/watches/$watchId");

export function StepCharts({ watch: { history, summary, rank } }: { watch: Watch }) {
  const isRecent = route.useSearch().show === "recent";
  const navigate = route.useNavigate();
  const ranges = isRecent ? history.recent : history.whole;
  const shown = useMemo(() => ({ ranges, captures: summary.captures }), [ranges, summary.captures]);
  const choice = (
    <>
      <span className="muted grow explains">
        The median, the band from 10% to 90%, and the longest step as a dot. Dotted lines are captures.
      </span>
      <select
        aria-label="Steps shown"
        value={isRecent ? "recent" : ""}
        onChange={({ target }) =>
          void navigate({ search: (old) => ({ ...old, show: target.value || undefined }), replace: true })
        }
      >
        <option value="">The whole job</option>
        <option value="recent">The latest steps</option>
      </select>
    </>
  );
  return (
    <Panel title={summary.ranks.length > 1 ? `Step time of rank ${rank}` : "Step time"} aside={choice}>
      {ranges.some(({ median_us }) => median_us !== null) ? (
        <div className="step-charts">
          <Chart label="Step time by step" of={shown} plot={stepPlot} />
          <h3>Throughput</h3>
          <Chart label="Steps a second by step" of={shown} plot={throughputPlot} />
          <h3>Memory</h3>
          <Chart label="Memory by step" of={shown} plot={memoryPlot} />
        </div>
      ) : (
        <Waiting>No step has been timed. The first step and captured steps are left out.</Waiting>
      )}
    </Panel>
  );
}
