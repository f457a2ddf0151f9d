import { Link } from "@tanstack/react-router";
import { useRun } from "../report/RunContext";
import { duration, share } from "../ui/format";
import { Bar, Swatch } from "../ui/phases";

export function DeviceSummary() {
  const { run, report } = useRun();
  const stepUs = report.steps.mean_us;
  return report.devices.map(({ name, parts, idle }) => {
    const cause = idle.toSorted((a, b) => b.us - a.us)[0];
    return (
      <section key={name} className="panel padded stack device" aria-label={name}>
        <div className="toolbar">
          <h2>{name}</h2>
          {parts.map((part) => (
            <span key={part.name}>
              <Swatch phase={part.name} />
              {part.name} {part.us ? duration(part.us) : "none"}{" "}
              {part.us > 0 && <span className="muted">{share(part.us, stepUs)}</span>}
            </span>
          ))}
          <span className="muted grow">{cause && cause.us > 0.05 * stepUs && `mostly: ${cause.name}`}</span>
          <Link to="/runs/$runId/device" params={{ runId: run.id }}>
            Details
          </Link>
        </div>
        <Bar parts={Object.fromEntries(parts.map((part) => [part.name, part.us]))} fullUs={stepUs} />
      </section>
    );
  });
}
