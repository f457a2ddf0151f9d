// Shows how a run stands in its series. A change is named only if the comparison of the two runs finds one.
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { percent, times, VERDICTS } from "../compare/format";
import { dateTime, duration, UNKNOWN } from "../ui/format";

type Trend = Schemas["Trend"];

const [WIDTH_PX, HEIGHT_PX, DOT_PX] = [72, 24, 2.5];
/** A line between two runs would look like a change, however they scatter. */
const MIN_POINTS = 4;

/** Return the runs' trends by id. They are fetched again when `version` changes. */
export function useTrends(run: string[], version: string) {
  return useQuery({
    queryKey: ["runs", "trends", run, version],
    queryFn: () => dataOf(api.GET("/api/v1/trends", { params: { query: { run } } })),
    select: (trends) => new Map(trends.map((trend) => [trend.run_id, trend])),
    placeholderData: keepPreviousData,
    enabled: run.length > 0,
  });
}

interface Props {
  trend: Trend | undefined;
  branch: string | null;
  disturbance: string | null;
}

export function TrendAndChange({ trend, branch, disturbance }: Props) {
  if (!trend) return null;
  return (
    <div className="trend">
      {disturbance ? (
        <span className="muted" title={disturbance}>
          disturbed
        </span>
      ) : trend.previous ? (
        <Change trend={trend} previous={trend.previous} branch={branch} />
      ) : (
        <span className="muted">no earlier run</span>
      )}
      {trend.recent_us.length >= MIN_POINTS && <Sparkline values={trend.recent_us} endsWithRun={!disturbance} />}
    </div>
  );
}

function Change({ trend, previous, branch }: { trend: Trend; previous: Schemas["Earlier"]; branch: string | null }) {
  const query = { base: previous.run_id, new: trend.run_id };
  const { data, error } = useQuery({
    queryKey: ["runs", "change", query, trend.recent_us],
    queryFn: () => dataOf(api.GET("/api/v1/change", { params: { query } })),
    enabled: trend.may_differ,
  });
  const found = trend.may_differ && (data?.verdict === "slower" || data?.verdict === "faster") ? data : undefined;
  const otherwise = !trend.may_differ || data ? "no clear change" : error ? UNKNOWN : "comparing…";
  return (
    <span>
      <Link
        to="/compare"
        search={{ runs: `${query.base},${query.new}` }}
        className={found ? `pill ${found.verdict}` : "muted"}
        title={error?.message ?? `Open the comparison with the run of ${dateTime(previous.created_at)}`}
      >
        {found ? inWords(found) : otherwise}
      </Link>
      {previous.git_branch && previous.git_branch !== branch && <small>against {previous.git_branch}</small>}
    </span>
  );
}

function inWords({ verdict, ratio }: Schemas["StepChange"]): string {
  const factor = Math.max(ratio, 1 / ratio);
  return factor < 2 ? `${VERDICTS[verdict]} ${percent(ratio)}` : `${times(factor)}× ${verdict}`;
}

/** Draw a small trend line. Its vertical range is at least a third of the largest value, so that noise looks flat. */
function Sparkline({ values, endsWithRun }: { values: number[]; endsWithRun: boolean }) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(high - low, high / 3);
  const points = values.map((value, at) => ({
    x: DOT_PX + ((WIDTH_PX - 2 * DOT_PX) * at) / (values.length - 1),
    y: HEIGHT_PX / 2 - ((HEIGHT_PX - 2 * DOT_PX) * (value - (low + high) / 2)) / span,
  }));
  return (
    <svg width={WIDTH_PX} height={HEIGHT_PX} className="trend-line" aria-hidden>
      <title>{`The last ${values.length} undisturbed runs, between ${duration(low)} and ${duration(high)}`}</title>
      <polyline points={points.map(({ x, y }) => `${x},${y}`).join(" ")} />
      {endsWithRun && <circle cx={points.at(-1)!.x} cy={points.at(-1)!.y} r={DOT_PX} />}
    </svg>
  );
}
