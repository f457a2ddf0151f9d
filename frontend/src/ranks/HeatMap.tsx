import { useNavigate } from "@tanstack/react-router";
import { type MouseEvent, useMemo, useState } from "react";
import { useRun } from "../report/RunContext";
import { bytes, count, counted, duration, UNKNOWN } from "../ui/format";
import { Panel } from "../ui/Panel";
import { type Compared, levelOf, LEVELS, type Measure, measuresOf, outliersFirst } from "./outliers";
import { RankLink } from "./RankLink";

const MOST_LISTED = 8;

const heatOf = (share: number | null) => (share === null ? "heat-unknown" : `heat-${levelOf(share) + LEVELS.length}`);

function textOf({ isBytes }: Measure, value: number | null) {
  return value === null ? UNKNOWN : isBytes ? bytes(value) : duration(value);
}

export function HeatMap() {
  const { ranks, straggler } = useRun().report;
  const measures = useMemo(() => measuresOf(ranks), [ranks]);
  const compared = useMemo(() => outliersFirst(ranks, measures, straggler?.rank), [ranks, measures, straggler]);
  const [isByRank, setByRank] = useState(false);
  const ordered = useMemo(
    () => (isByRank ? compared.toSorted((a, b) => a.row.rank - b.row.rank) : compared),
    [compared, isByRank],
  );
  const outliers = compared.filter((one) => one.standsOutBy || one.row.rank === straggler?.rank);
  const listed = outliers.length > MOST_LISTED ? `The first ${MOST_LISTED} of ${count(outliers.length)}` : "";
  return (
    <>
      <Panel
        title={`All ${counted(ranks.length, "rank")}`}
        aside={
          <>
            <span className="muted grow">Each against the median rank, as a share of the step</span>
            <Scale />
            <select
              aria-label="Order of the ranks"
              value={isByRank ? "rank" : "outliers"}
              onChange={({ target }) => setByRank(target.value === "rank")}
            >
              <option value="outliers">Outliers first</option>
              <option value="rank">By rank</option>
            </select>
          </>
        }
      >
        <Cells measures={measures} ranks={ordered} />
      </Panel>
      <Panel title="Ranks that stand out" aside={listed}>
        {outliers.length ? (
          <Outliers measures={measures} ranks={outliers.slice(0, MOST_LISTED)} />
        ) : (
          <p className="padded muted">No rank differs from the median by much more than the others do.</p>
        )}
      </Panel>
    </>
  );
}

function Scale() {
  const shares = [...LEVELS.toReversed().map((share) => -share), 0, ...LEVELS];
  const most = `${100 * LEVELS.at(-1)!}%`;
  return (
    <span className="heat-scale muted">
      {most} less
      <span>
        {shares.map((share) => (
          <i key={share} className={heatOf(share)} />
        ))}
      </span>
      {most} more
    </span>
  );
}

interface Props {
  measures: Measure[];
  ranks: Compared[];
}

/** A column for each rank. All cells of one colour are one path, so thousands of ranks draw as quickly as ten. */
function Cells({ measures, ranks }: Props) {
  const { run } = useRun();
  const navigate = useNavigate();
  const [at, setAt] = useState(0);
  const paths = useMemo(() => {
    const byHeat = new Map<string, string>();
    ranks.forEach(({ shares }, x) =>
      shares.forEach((share, y) => byHeat.set(heatOf(share), `${byHeat.get(heatOf(share)) ?? ""}M${x} ${y}h1v.92h-1z`)),
    );
    return [...byHeat].map(([heat, path]) => <path key={heat} className={heat} d={path} />);
  }, [ranks]);
  const columnOf = ({ currentTarget, clientX }: MouseEvent) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return Math.max(0, Math.min(Math.floor(((clientX - left) / width) * ranks.length), ranks.length - 1));
  };
  const { row } = ranks[at] ?? ranks[0]!;
  return (
    <div className="heat-map" style={{ gridTemplateRows: `repeat(${measures.length + 1}, 24px)` }}>
      {measures.map(({ name }) => (
        <span key={name}>{name}</span>
      ))}
      <span />
      <svg
        role="img"
        aria-label="Heat map of the ranks. The tables below have its figures."
        viewBox={`0 0 ${ranks.length} ${measures.length}`}
        preserveAspectRatio="none"
        style={{ gridRow: `span ${measures.length}` }}
        onMouseMove={(event) => setAt(columnOf(event))}
        onClick={(event) => {
          const search = { rank: ranks[columnOf(event)]!.row.rank };
          void navigate({ to: "/runs/$runId", params: { runId: run.id }, search });
        }}
      >
        {paths}
        <rect x={at} width={1} height={measures.length} />
      </svg>
      <span className="clip pointed">
        <RankLink row={row} />
      </span>
      {measures.map((measure) => (
        <span key={measure.name} className="value">
          {textOf(measure, measure.valueOf(row))}
        </span>
      ))}
    </div>
  );
}

function Outliers({ measures, ranks }: Props) {
  return (
    <div className="scroll">
      <table className="heat-table" aria-label="Ranks that stand out">
        <thead>
          <tr>
            <th>Rank</th>
            {measures.map(({ name }) => (
              <th key={name}>{name.replace(/ommunication/, "omm.")}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {ranks.map(({ row, shares }) => (
            <tr key={row.rank}>
              <td className="clip">
                <RankLink row={row} />
              </td>
              {measures.map((measure, index) => (
                <td key={measure.name} className={heatOf(shares[index] ?? null)}>
                  {textOf(measure, measure.valueOf(row))}
                </td>
              ))}
            </tr>
          ))}
          <tr className="muted">
            <td>Median</td>
            {measures.map((measure) => (
              <td key={measure.name}>{textOf(measure, measure.median)}</td>
            ))}
          </tr>
        </tbody>
      </table>
    </div>
  );
}
