import { useQuery } from "@tanstack/react-query";
import { reportQuery } from "../api/queries";
import { KIND_TITLES, kindsIn } from "../memory/kinds";
import { PHASES } from "../ui/phases";

const MAX_OPTIONS = 500;

interface Props {
  /** The run whose lines, modules and ops are offered. */
  runId: string | undefined;
  /** The choice, written as METRIC or METRIC:KEY. */
  value: string;
  onChange: (value: string) => void;
}

export function MetricChoice({ runId, value, onChange }: Props) {
  const report = useQuery({ ...reportQuery(runId ?? ""), enabled: runId !== undefined }).data;
  const groups: [label: string, metric: string, keys: string[]][] = [
    ["Memory at the peak", "peak", kindsIn(report?.memory[0]?.at_peak?.kinds ?? {})],
    ["Phases", "phase", [...PHASES]],
    ["Lines", "line", report?.lines.map(({ file, line }) => `${file}:${line}`) ?? []],
    ["Modules", "module", report?.modules.map(({ root, path }) => (path ? `${root}.${path}` : root)) ?? []],
    ["Ops", "op", report?.ops.map(({ name }) => name) ?? []],
  ];
  const offered = groups.flatMap(([, metric, keys]) => keys.slice(0, MAX_OPTIONS).map((key) => `${metric}:${key}`));
  return (
    <select aria-label="What to plot" className="wide" value={value} onChange={({ target }) => onChange(target.value)}>
      <option value="step">Step time</option>
      <option value="peak">Peak memory</option>
      {!["step", "peak", ...offered].includes(value) && <option>{value}</option>}
      {groups.map(
        ([label, metric, keys]) =>
          keys.length > 0 && (
            <optgroup key={metric} label={label}>
              {keys.slice(0, MAX_OPTIONS).map((key) => (
                <option key={key} value={`${metric}:${key}`}>
                  {metric === "peak" ? `Peak memory: ${KIND_TITLES[key]}` : key}
                </option>
              ))}
            </optgroup>
          ),
      )}
    </select>
  );
}
