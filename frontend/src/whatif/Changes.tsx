import { useEffect, useRef } from "react";
import type { Schemas } from "../api/schemas";
import { duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { isSync, parseScale, type Scale, withFactor, withTarget } from "./scales";
import { TargetName, TargetPicker } from "./TargetPicker";
import { targetText } from "./targets";

const QUICK_FACTORS = [
  ["Removed", 0],
  ["Half", 0.5],
  ["10% less", 0.9],
  ["Double", 2],
] as const;

export type ChangeScales = (how: (scales: string[]) => string[]) => void;

interface Props {
  scales: string[];
  /** What each target takes of a step, once there is an answer. */
  scaled?: Schemas["Scaled"][];
  onChange: ChangeScales;
}

export function Changes({ scales, scaled, onChange }: Props) {
  const parsed = scales.map(parseScale);
  const aside = (
    <>
      <span className="muted grow">
        {scales.length
          ? "They apply together, and factors on the same work multiply"
          : "Choose what to make faster. The steps are replayed with it, to predict what the step gains"}
      </span>
      {scales.length > 0 && (
        <button className="quiet" onClick={() => onChange(() => [])}>
          Clear all
        </button>
      )}
    </>
  );
  return (
    <Panel title="Changes" aside={aside}>
      {parsed.map((scale, index) => (
        <Change
          key={`${index} ${scale.target}`}
          scale={scale}
          us={scaled?.find(({ target }) => target === scale.target)?.us}
          onFactor={(factor) => onChange((now) => withFactor(now, index, factor))}
          onDrop={() => onChange((now) => now.toSpliced(index, 1))}
        />
      ))}
      <TargetPicker
        chosen={parsed.map(({ target }) => target)}
        onAdd={(target) => onChange((now) => withTarget(now, target))}
      />
    </Panel>
  );
}

interface ChangeProps {
  scale: Scale;
  us?: number;
  onFactor: (factor: string) => void;
  onDrop: () => void;
}

function Change({ scale: { target, factor }, us, onFactor, onDrop }: ChangeProps) {
  const text = targetText(target);
  const choices = QUICK_FACTORS.filter(([, value]) => value === 0 || !isSync(target));
  // The input is uncontrolled, so that no replay is asked for while a factor is half typed.
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    if (input.current) input.current.value = factor;
  }, [factor]);
  const commit = ({ value }: HTMLInputElement) => value.trim() !== factor && onFactor(value.trim());
  return (
    <div className="toolbar scale" role="group" aria-label={text}>
      <span className="clip grow" title={text}>
        <TargetName target={target} />
      </span>
      {us !== undefined && (
        <span className="muted">
          {isSync(target) ? "waits" : "takes"} {duration(us)} a step
        </span>
      )}
      <span className="toolbar factor">
        <span className="switch">
          {choices.map(([title, value]) => (
            <button
              key={title}
              aria-pressed={factor !== "" && Number(factor) === value}
              onClick={() => onFactor(String(value))}
            >
              {title}
            </button>
          ))}
        </span>
        {isSync(target) ? (
          <span className="muted">It only waits, so it cannot be scaled</span>
        ) : (
          <label className="muted">
            Time ×{" "}
            <input
              ref={input}
              aria-label="Factor"
              inputMode="decimal"
              maxLength={20}
              onBlur={({ currentTarget }) => commit(currentTarget)}
              onKeyDown={({ key, currentTarget }) => key === "Enter" && commit(currentTarget)}
            />
          </label>
        )}
      </span>
      <button className="quiet" aria-label={`Drop the change to ${text}`} title="Drop this change" onClick={onDrop}>
        ✕
      </button>
    </div>
  );
}
