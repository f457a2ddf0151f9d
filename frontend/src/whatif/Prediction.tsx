import type { Schemas } from "../api/schemas";
import { Figure } from "../ui/Figure";
import { duration, share } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Bar, Swatch } from "../ui/phases";
import { barOfCauses, CAUSES, causeTitle, type CauseTime } from "./causes";
import { Notes } from "./Notes";
import { PathTable } from "./PathTable";
import { isSync } from "./scales";

type Answer = Schemas["WhatIf"];

/** A smaller change of the step is called none, as in the terminal. */
const NO_CHANGE = 0.002;

function changeText(us: number, baseUs: number): string {
  if (Math.abs(us - baseUs) < NO_CHANGE * baseUs) return "no change";
  return `${share(Math.abs(us - baseUs), baseUs)} ${us < baseUs ? "shorter" : "longer"}`;
}

export function Prediction({ answer, isOfRanks }: { answer: Answer; isOfRanks: boolean }) {
  const { base_us, predicted_us, halfway_us, limit, limiting, predicted_path, scaled } = answer;
  // A synchronisation cannot be half removed.
  const syncCount = scaled.filter(({ target }) => isSync(target)).length;
  const step = isOfRanks ? `Rank ${answer.rank ?? 0}'s step` : "The step";
  const limitUs = predicted_path.find(({ name }) => name === limit)?.us ?? 0;
  return (
    <>
      <div className="figures">
        <Figure label="Predicted step" value={duration(predicted_us)} aside={changeText(predicted_us, base_us)}>
          {step} is {duration(base_us)} now, {answer.is_calibrated ? "with no profiler" : "under the profiler"}
        </Figure>
        {halfway_us !== null && (
          <Figure label="With half the change" value={duration(halfway_us)} aside={changeText(halfway_us, base_us)}>
            If every change went only half as far{syncCount > 0 && ", and the synchronisations stayed"}
          </Figure>
        )}
        {predicted_us > 0 && (
          <Figure label="What limits it then" value={causeTitle(limit)} aside={share(limitUs, predicted_us)}>
            The largest part of the new critical path
          </Figure>
        )}
      </div>
      <Panel
        title="Critical path before and after"
        aside="Both are replayed, so the first can differ from the recorded mean"
      >
        <Paths answer={answer} />
        <Notes notes={answer.notes} />
      </Panel>
      {predicted_us > 0 && (
        <Panel title="On the path afterwards" aside="What to try next">
          <PathTable label="On the path afterwards" nameHeading="Costliest" rows={limiting} stepUs={predicted_us} />
        </Panel>
      )}
    </>
  );
}

/** Draw both paths to one scale, so that the gain is the difference of their lengths. */
function Paths({ answer: { base_path, base_us, predicted_path, predicted_us } }: { answer: Answer }) {
  const paths = [
    ["Now", base_path, base_us],
    ["Afterwards", predicted_path, predicted_us],
  ] as const;
  const usOf = (path: CauseTime[], cause: string) => path.find(({ name }) => name === cause)?.us ?? 0;
  const causes = [...CAUSES].filter(([name]) => paths.some(([, path]) => usOf(path, name) > 0));
  return (
    <div className="scroll" tabIndex={0} role="group" aria-label="Both paths">
      <table className="timings paths" aria-label="Critical path before and after">
        <thead>
          <tr>
            <td />
            <td />
            {causes.map(([name, { title, meaning }]) => (
              <th key={name} className="number" title={meaning}>
                <Swatch phase={name} />
                {title}
              </th>
            ))}
            <th className="number">Step</th>
          </tr>
        </thead>
        <tbody>
          {paths.map(([title, path, stepUs]) => (
            <tr key={title}>
              <th scope="row">{title}</th>
              <td>
                <Bar parts={barOfCauses(path)} fullUs={Math.max(base_us, predicted_us)} />
              </td>
              {causes.map(([name]) => (
                <td key={name} className={usOf(path, name) ? "number" : "number muted"}>
                  {duration(usOf(path, name))}
                </td>
              ))}
              <td className="number strong">{duration(stepUs)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
