import { useMemo } from "react";
import { Chart } from "../charts/Chart";
import { Figure } from "../ui/Figure";
import { counted, duration, UNKNOWN } from "../ui/format";
import { Panel, Sentence } from "../ui/Panel";
import { Warnings } from "../ui/Warnings";
import { intervalPlot } from "./plots";
import { StrategyTable } from "./StrategyTable";
import { SweepPanel } from "./SweepPanel";
import { type Bench, intervalName, isMeasured, multiple, scientific } from "./format";

export function Result({ bench }: { bench: Bench }) {
  const timed = useMemo(() => bench.strategies.filter(isMeasured), [bench]);
  const [best, primal] = [bench.best, "primal"].map((wanted) => timed.find(({ name }) => name === wanted));
  return (
    <>
      <Warnings warnings={bench.warnings} />
      <div className="figures compact">
        <Figure label="Best strategy" value={best?.name ?? "none"} aside={best && duration(best.median_us)}>
          the fastest that agrees with reverse mode
        </Figure>
        <Figure
          label="Its cost over the function's"
          value={best && primal ? multiple(best.median_us / primal.median_us) : UNKNOWN}
        >
          {primal && `the function alone takes ${duration(primal.median_us)}`}
        </Figure>
        <Figure label="Derivative" value={bench.outputs === 1 ? "gradient" : "Jacobian"}>
          {counted(bench.outputs, "output")} by {counted(bench.inputs, "input")}
        </Figure>
        <Figure label="Tolerance" value={scientific(bench.tolerance)}>
          relative error, for {bench.dtype} arguments
        </Figure>
      </div>
      <p className="panel padded">
        <Sentence>{bench.verdict}</Sentence>
      </p>
      <StrategyTable bench={bench} timed={timed} />
      {timed.length > 1 && (
        <Panel
          title="Time of one call"
          aside={`median, ${intervalName(timed).toLowerCase()} and each turn, on a log scale`}
        >
          <div className="bench-chart">
            <Chart label="Each strategy's time with its interval" of={bench} plot={intervalPlot} />
          </div>
        </Panel>
      )}
      {bench.sweep && <SweepPanel sweep={bench.sweep} />}
      <p className="muted">
        {[
          bench.hardware,
          ...Object.entries(bench.environment).flatMap(([name, value]) =>
            value === bench.hardware ? [] : `${name} ${value}`,
          ),
        ].join(" · ")}
      </p>
    </>
  );
}
