import { bytes, duration, UNKNOWN } from "../ui/format";
import { type Bench, intervalName, intervalOf, isMeasured, type Measured, multiple, scientific } from "./format";

export function StrategyTable({ bench, timed }: { bench: Bench; timed: Measured[] }) {
  const primalUs = timed.find(({ name }) => name === "primal")?.median_us;
  const figures = ["Median", intervalName(timed), "× primal", "Peak memory", "Compile time", "Error"];
  return (
    <div className="panel strategies" tabIndex={0}>
      <table aria-label="Strategies">
        <thead>
          <tr>
            <th>Strategy</th>
            {figures.map((heading) => (
              <th key={heading} className="number">
                {heading}
              </th>
            ))}
            <th>How</th>
          </tr>
        </thead>
        <tbody>
          {bench.strategies.map((one) =>
            isMeasured(one) ? (
              <tr key={one.name}>
                <td className="strong">
                  {one.name}
                  {one.name === bench.best && <span className="tag best">best</span>}
                </td>
                <td className="number strong">{duration(one.median_us)}</td>
                <td className="number muted">{intervalOf(one)}</td>
                <td className="number">{primalUs ? multiple(one.median_us / primalUs) : UNKNOWN}</td>
                <td className="number">{bytes(one.peak_bytes)}</td>
                <td className="number">{one.compile_us !== null && duration(one.compile_us)}</td>
                <td className="number">
                  <Agreement strategy={one} />
                </td>
                <td className="named muted">{[`${one.method}.`, ...one.notes].join(" ")}</td>
              </tr>
            ) : (
              <tr key={one.name}>
                <td className="strong muted">{one.name}</td>
                <td className="number muted">skipped</td>
                <td className="named" colSpan={figures.length}>
                  <div className="skip-reason">{one.skipped}</div>
                </td>
              </tr>
            ),
          )}
        </tbody>
      </table>
    </div>
  );
}

function Agreement({ strategy: { name, max_error, agrees } }: { strategy: Measured }) {
  if (name === "primal") return null;
  if (name === "reverse") return <span className="muted">reference</span>;
  const figure = max_error === null ? "" : scientific(max_error);
  return agrees === false ? <span className="slower">differs {figure}</span> : figure || UNKNOWN;
}
