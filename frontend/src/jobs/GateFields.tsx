import type { ChangeEvent } from "react";
import { Checkbox, Field } from "../ui/Field";
import type { Draft, TextField } from "./draft";

export function GateFields({ draft, change }: { draft: Draft; change: (changes: Partial<Draft>) => void }) {
  const bind = (key: TextField) => ({
    value: draft[key],
    onChange: (event: ChangeEvent<{ value: string }>) => change({ [key]: event.target.value }),
  });
  return (
    <details open>
      <summary>Compare with another revision</summary>
      <div className="stack">
        <Field label="Base revision" placeholder="none; or main" {...bind("againstRev")} />
        {draft.againstRev.trim() && (
          <>
            <div className="pair">
              <Field label="Fail if slower by (%)" type="number" min={0} step="any" {...bind("failSlower")} />
              <Field label="Time budget (s)" type="number" min={0} placeholder="300" {...bind("timeBudget")} />
            </div>
            <Field
              label="Fail if the peak memory grows by (%)"
              type="number"
              min={0}
              step="any"
              {...bind("failMemory")}
            />
            <Checkbox
              label="Fail unless the gradients match"
              checked={draft.failGradients}
              onChange={(failGradients) => change({ failGradients })}
            >
              Use it for a change that should leave the mathematics alone.
            </Checkbox>
            <Checkbox
              label="Pass when undecided"
              checked={draft.allowUndecided}
              onChange={(allowUndecided) => change({ allowUndecided })}
            >
              Otherwise the job fails if the time budget ends with no answer.
            </Checkbox>
            <Checkbox
              label="Keep both in memory"
              checked={draft.together}
              onChange={(together) => change({ together })}
            >
              Their steps then alternate, which cancels other load on the worker.
            </Checkbox>
          </>
        )}
      </div>
    </details>
  );
}
