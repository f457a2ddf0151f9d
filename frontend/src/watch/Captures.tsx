import { Link } from "@tanstack/react-router";
import type { Schemas } from "../api/schemas";
import { count, UNKNOWN } from "../ui/format";
import { Panel } from "../ui/Panel";
import { isLive, type Watch } from "./queries";

type Capture = Schemas["JobCapture"];
const REASONS = { scheduled: "Scheduled", requested: "Requested", slower: "The step had become slower" };

export function Captures({ watch: { summary } }: { watch: Watch }) {
  const { captures, state } = summary;
  if (!captures.length) return null;
  const runOf = (step: number | null) => captures.find((one) => one.step === step)?.run_id;
  const before = (step: number) => captures.findLast((one) => one.step < step && one.run_id)?.step ?? null;
  return (
    <Panel title="Captures">
      <div className="scroll watch-table">
        <table>
          <thead>
            <tr>
              <th className="number">Step</th>
              <th>Why</th>
              <th className="number">Ranks</th>
              <th>Run</th>
              <th>Comparison</th>
            </tr>
          </thead>
          <tbody>
            {[...captures].reverse().map((capture) => {
              const baseStep = capture.base_step ?? before(capture.step);
              return (
                <tr key={capture.step}>
                  <td className="number">{count(capture.step)}</td>
                  <td>{capture.reason ? REASONS[capture.reason] : <span className="muted">{UNKNOWN}</span>}</td>
                  <td className="number">{count(capture.ranks)}</td>
                  <td>
                    <Outcome capture={capture} isJobLive={isLive(state)} />
                  </td>
                  <td>
                    {capture.run_id && runOf(baseStep) && (
                      <Link to="/compare" search={{ runs: `${runOf(baseStep)},${capture.run_id}` }}>
                        Compare with {capture.base_step !== null && "the last good capture, at "}step {count(baseStep)}
                      </Link>
                    )}
                  </td>
                </tr>
              );
            })}
          </tbody>
        </table>
      </div>
    </Panel>
  );
}

function Outcome({
  capture: { run_id, is_running, ranks, problem },
  isJobLive,
}: {
  capture: Capture;
  isJobLive: boolean;
}) {
  if (run_id)
    return (
      <>
        <Link to="/runs/$runId" params={{ runId: run_id }}>
          Open run
        </Link>{" "}
        <span className="muted">{problem}</span>
      </>
    );
  const text = is_running
    ? isJobLive
      ? "Capturing…"
      : "The job stopped during it."
    : ranks
      ? "Not on the server"
      : problem;
  return <span className="muted">{text}</span>;
}
