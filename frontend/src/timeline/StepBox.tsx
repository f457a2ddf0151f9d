import { useState } from "react";

interface Props {
  /** The step in view, counted from 0. */
  step: number;
  count: number;
  onStep: (step: number) => void;
}

export function StepBox({ step, count, onStep }: Props) {
  // Text that names no step, such as none at all, stays in the box until the user leaves it.
  const [draft, setDraft] = useState<string>();
  function type({ value, valueAsNumber: number }: HTMLInputElement) {
    const isStep = Number.isInteger(number) && number >= 1 && number <= count;
    setDraft(isStep ? undefined : value);
    if (isStep) onStep(number - 1);
  }
  return (
    <label className="step">
      Step
      <input
        type="number"
        min={1}
        max={count}
        value={draft ?? step + 1}
        onFocus={({ target }) => target.select()}
        onChange={({ target }) => type(target)}
        onBlur={() => setDraft(undefined)}
      />
      <span className="muted">of {count}</span>
    </label>
  );
}
