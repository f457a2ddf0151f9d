import { duration, share } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Swatch } from "../ui/phases";
import { LineLink } from "./LineLink";
import { useRun } from "./RunContext";

const TOP_ROWS = 5;
const LEAST_SHARE = 0.02;

/** List the costly lines of data loading and of the optimizer, whose time the other tables give as remainders. */
export function PhaseLines() {
  const { phase_lines, steps } = useRun().report;
  const costly = phase_lines.filter(({ us }) => us >= LEAST_SHARE * steps.mean_us);
  const rows = costly.flatMap(({ file, line, ...row }) =>
    file === null || line === null ? [] : { ...row, file, line },
  );
  if (!rows.length) return null;
  return (
    <Panel title="Costliest lines in data loading and the optimizer">
      <table className="timings">
        <tbody>
          {rows.slice(0, TOP_ROWS).map((row, index) => (
            <tr key={index}>
              <td title={row.source ?? undefined}>
                <code>
                  <LineLink place={row} />
                </code>
                <code className="aside">{row.source}</code>
              </td>
              <td className="phase">
                <Swatch phase={row.name} />
                {row.name}
              </td>
              <td className="number minor">{duration(row.us)}</td>
              <td className="number">{share(row.us, steps.mean_us)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Panel>
  );
}
