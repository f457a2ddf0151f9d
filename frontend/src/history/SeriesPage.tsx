import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useCallback, useMemo } from "react";
import { seriesQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { Chart } from "../charts/Chart";
import { percent } from "../compare/format";
import { PARTIAL_PEAK } from "../memory/kinds";
import { Switch } from "../ui/filters";
import { bytes, counted, duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Loaded, Title } from "../ui/states";
import { CompareLink, ProjectLink, RunLink } from "./links";
import { MetricChoice } from "./MetricChoice";
import { seriesPlot } from "./seriesPlot";

const route = getRouteApi("/series");
const METRICS = ["step", "peak", "phase", "op", "module", "line"] as const;
const PARTS = ["total", "forward", "backward"] as const;
const MAX_RUNS = 2000;
const MIN_RUNS = 6;

export function SeriesPage() {
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) => void navigate({ search: { ...search, ...changes }, replace: true });
  const { project = "default", name = "", hardware, branch, plot = "step", limit } = search;
  const metric = METRICS.find((one) => one === plot.split(":")[0]) ?? "step";
  const parts = metric === "line" ? ([...PARTS, "memory"] as const) : PARTS;
  const part = parts.find((one) => one === search.part) ?? "total";
  const key = plot.slice(metric.length + 1) || undefined;
  const query = useQuery(seriesQuery({ project, name, hardware, branch, metric, key, part, limit }));
  return (
    <>
      <Title>{`History of ${name}`}</Title>
      <div className="toolbar">
        <h1 className="page-name">
          <ProjectLink name={query.data?.project ?? project} className="muted" />
          <span className="muted"> / </span>
          {name}
        </h1>
        <span className="muted">History on {hardware ?? "unknown hardware"}</span>
      </div>
      <Loaded query={query}>
        {(series) => (
          <>
            <div className="toolbar">
              <MetricChoice runId={series.points.at(-1)?.run_id} value={plot} onChange={(plot) => change({ plot })} />
              {METRICS.indexOf(metric) > 2 && (
                <Switch label="Part" options={parts} value={part} onChange={(part) => change({ part })} />
              )}
              <span className="grow" />
              {series.branches.length > 1 && (
                <select
                  aria-label="Branch"
                  value={series.branch ?? "*"}
                  onChange={({ target }) => change({ branch: target.value })}
                >
                  {series.branches.map((one) => (
                    <option key={one}>{one}</option>
                  ))}
                  <option value="*">All branches</option>
                </select>
              )}
              <Switch
                label="Axis"
                options={["by time", "by commit"]}
                value={search.by ?? "by time"}
                onChange={(by) => change({ by })}
              />
              {series.has_older && series.points.length < MAX_RUNS && (
                <button onClick={() => change({ limit: Math.min(4 * series.points.length, MAX_RUNS) })}>
                  Older runs
                </button>
              )}
            </div>
            <History
              series={series}
              isBytes={metric === "peak" || part === "memory"}
              byCommit={search.by === "by commit"}
            />
          </>
        )}
      </Loaded>
    </>
  );
}

function History({ series, isBytes, byCommit }: { series: Schemas["Series"]; isBytes: boolean; byCommit: boolean }) {
  const navigate = route.useNavigate();
  const shown = useMemo(() => ({ series, isBytes, byCommit }), [series, isBytes, byCommit]);
  const open = useCallback(
    (runs: string) => {
      const changePoint = series.change_points.find(({ first_after }) => first_after.run_id === runs);
      const pair = changePoint ? `${changePoint.last_before.run_id},${runs}` : runs;
      void (pair.includes(",")
        ? navigate({ to: "/compare", search: { runs: pair } })
        : navigate({ to: "/runs/$runId", params: { runId: runs } }));
    },
    [navigate, series],
  );
  const format = isBytes ? bytes : duration;
  const known = series.points.filter(({ value }) => value !== null).length;
  const lacking = series.points.length - known;
  const disturbed = series.points.filter(({ disturbance }) => disturbance);
  const undisturbed = series.points.filter(({ value, disturbance }) => value !== null && !disturbance).length;
  return (
    <>
      <Panel
        title={`The latest ${counted(series.points.length, "run")}`}
        aside={[
          !isBytes && `Per ${series.basis} step`,
          series.is_whole_peak === false && `The peaks are ${PARTIAL_PEAK}s`,
          lacking && `${lacking} do not have this figure`,
          disturbed.length && "Hollow points are disturbed runs",
          "Click a run to open it",
        ]
          .filter(Boolean)
          .join(". ")}
      >
        {known ? (
          <div className="tall-chart">
            <Chart label="History" of={shown} plot={seriesPlot} onPick={open} />
          </div>
        ) : (
          <p className="padded muted">No run has this figure.</p>
        )}
      </Panel>
      <Panel title="Change points">
        {series.change_points.length ? (
          <table className="list" aria-label="Change points">
            <thead>
              <tr>
                <th>First run after</th>
                <th>Last run before</th>
                <th className="number">Before</th>
                <th className="number">After</th>
                <th className="number">Change</th>
                <td />
              </tr>
            </thead>
            <tbody>
              {series.change_points.toReversed().map(({ last_before, first_after, before, after }) => (
                <tr key={first_after.run_id}>
                  <td data-label="first after">
                    <RunLink point={first_after} />
                  </td>
                  <td data-label="last before">
                    <RunLink point={last_before} />
                  </td>
                  <td className="number" data-label="from">
                    {format(before)}
                  </td>
                  <td className="number" data-label="to">
                    {format(after)}
                  </td>
                  <td className={`number strong ${after > before ? "slower" : "faster"}`}>{percent(after / before)}</td>
                  <td className="number">
                    <CompareLink base={last_before} next={first_after} />
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        ) : (
          <p className="padded muted">
            {undisturbed < MIN_RUNS
              ? `Finding one takes at least ${MIN_RUNS} undisturbed runs.`
              : "None. A new level counts once two runs have shown it."}
          </p>
        )}
      </Panel>
      {disturbed.length > 0 && <DisturbedRuns points={disturbed} />}
    </>
  );
}

function DisturbedRuns({ points }: { points: Schemas["Point"][] }) {
  return (
    <Panel title="Disturbed runs" aside="They are left out of change points and regressions">
      <table className="list" aria-label="Disturbed runs">
        <thead>
          <tr>
            <th>Run</th>
            <th className="number">Measured</th>
            <th>Reason</th>
          </tr>
        </thead>
        <tbody>
          {points.toReversed().map((point) => (
            <tr key={point.run_id}>
              <td>
                <RunLink point={point} />
              </td>
              <td className="number">{duration(point.value)}</td>
              <td className="prose">{point.disturbance}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Panel>
  );
}
