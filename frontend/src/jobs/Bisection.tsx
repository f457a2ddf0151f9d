import type { Schemas } from "../api/schemas";
import { percent, signed } from "../compare/format";
import { Facts } from "../ui/Facts";
import { Panel } from "../ui/Panel";

const FINDING_CLASSES = { slow: "slower", fast: "faster", skipped: "muted" };

export function Bisection({ bisection }: { bisection: Schemas["Bisection"] }) {
  const { tried = [], suspects = [], commit, subject, line } = bisection;
  return (
    <>
      {commit && (
        <Panel title="First slow commit">
          <div className="padded">
            <Facts
              facts={[
                ["Commit", <code>{commit}</code>],
                ["Subject", subject],
                ["Line", line ? <Line line={line} /> : "No single line is significantly slower."],
              ]}
            />
          </div>
        </Panel>
      )}
      {tried.length > 0 && (
        <Panel title="Commits tried" aside="Each ran in turns with the good revision">
          <table className="list">
            <thead>
              <tr>
                <th>Commit</th>
                <th>Subject</th>
                <th className="number">Step time</th>
                <th>Verdict</th>
              </tr>
            </thead>
            <tbody>
              {tried.map((one, at) => (
                <tr key={at} className={[commit, ...suspects].includes(one.commit) ? "strong" : undefined}>
                  <td>
                    <code title={one.commit}>{one.commit.slice(0, 8)}</code>
                  </td>
                  <td className="prose">{one.subject}</td>
                  <td className="number">{one.ratio ? percent(one.ratio) : ""}</td>
                  <td className={`clip wide ${FINDING_CLASSES[one.finding]}`} title={one.reason ?? undefined}>
                    {[one.finding, one.reason].filter(Boolean).join(": ")}
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </Panel>
      )}
    </>
  );
}

function Line({ line }: { line: Schemas["SlowLine"] }) {
  return (
    <>
      {line.file}:{line.line} in {line.function}, <b className="slower">{signed(line.delta_us)}</b> per profiled step
      {line.source && <pre>{line.source.trim()}</pre>}
    </>
  );
}
