import { useRun } from "../report/RunContext";
import { Split } from "../report/Split";
import { ViewLink } from "../report/ViewLink";

export function DeviceSummary() {
  const { devices, steps } = useRun().report;
  return devices.map(({ name, parts, idle }) => {
    const cause = idle.toSorted((a, b) => b.us - a.us)[0];
    return (
      <Split key={name} title={name} parts={parts}>
        {cause && cause.us > 0.05 * steps.mean_us && <span className="muted">idle mostly for: {cause.name}</span>}
        <ViewLink view="device">Details</ViewLink>
      </Split>
    );
  });
}
