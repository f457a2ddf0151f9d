import type { Schemas } from "../api/schemas";
import { LineLink } from "../report/LineLink";
import { useRun } from "../report/RunContext";
import { holdsSource, omitsSource } from "../report/source";
import { EditLink } from "../rerun/EditLink";
import { ShowInTimeline } from "../timeline/ShowInTimeline";
import { duration } from "../ui/format";
import { Sentence } from "../ui/Panel";
import { Place } from "../ui/Place";
import { Rewrite } from "./Rewrite";

type Finding = Schemas["Finding"];
const OUT_OF_MEMORY = "out_of_memory";
/** A smaller share of the step is called no gain, as in the terminal. */
const NO_GAIN = 0.005;

export function Findings() {
  const { findings, diagnosis, rank } = useRun().report;
  if (!diagnosis || !findings.length) return null;
  return (
    <section className="panel findings" aria-label="Findings">
      <header className="toolbar">
        <h2 className="grow">
          {findings.every(({ severity }) => severity === "info") ? "Worth knowing" : "What to change"}
        </h2>
        {findings.length > 1 && <Together diagnosis={diagnosis} />}
      </header>
      {findings.map((finding, index) => (
        <details key={`${rank}.${index}`} open={index === 0 && finding.severity !== "info"}>
          <summary>
            <span className={`severity ${finding.severity}`}>{finding.severity}</span>
            <b>
              <Sentence>{finding.title}</Sentence>
            </b>
            <Where finding={finding} />
            <Gain finding={finding} />
          </summary>
          <Details finding={finding} index={index} />
        </details>
      ))}
    </section>
  );
}

function Together({ diagnosis: { verdict, together_us: us } }: { diagnosis: Schemas["Diagnosis"] }) {
  const { findings, steps } = useRun().report;
  const mostUs = Math.max(...findings.map(({ recoverable_us }) => recoverable_us ?? 0));
  // This must stay equal to the condition on which the backend's summary gives the figure.
  const isInSummary = verdict === "findings" && (us ?? 0) > 1.05 * mostUs && !steps.disturbed;
  if (typeof us !== "number" || isInSummary) {
    return <span className="muted">Estimates can overlap, so they do not add up</span>;
  }
  const gain = us < NO_GAIN * (steps.unprofiled_median_us ?? steps.mean_us) ? "nothing" : `about ${duration(us)}`;
  return <span className="muted">All the findings together would recover {gain}</span>;
}

function Where({ finding: { file, line, function: name } }: { finding: Finding }) {
  return (
    <code className="muted clip where">
      {file !== null && (line === null ? `${name} in ${file}` : <Place place={{ file, line }} />)}
    </code>
  );
}

function Gain({ finding: { kind, recoverable_us, share } }: { finding: Finding }) {
  const isTimed = useRun().report.sampling?.is_timed ?? true;
  if (kind === OUT_OF_MEMORY) return null;
  if (recoverable_us === null || share === null) return <span className="muted">no estimate</span>;
  if (isTimed && share < NO_GAIN) return <span className="muted">no gain by itself</span>;
  return (
    <span className="gain">
      about{" "}
      {isTimed && (
        <>
          <b>{duration(recoverable_us)}</b> to recover,{" "}
        </>
      )}
      {Math.round(100 * share)}% of the {isTimed ? "step" : "samples"}
      <span className="meter" style={{ backgroundSize: `${100 * share}% 100%` }} />
    </span>
  );
}

function Details({ finding, index }: { finding: Finding; index: number }) {
  const { file, line, source, evidence, find } = finding;
  const { run, report } = useRun();
  const hasTimeline = !run.is_pruned && finding.kind !== OUT_OF_MEMORY;
  const place = file !== null && line !== null && source !== null && { file, line };
  return (
    <div className="finding">
      <div className="stack">
        {place && (
          <pre className="culprit">
            <span className="muted">{line}</span> {source}
          </pre>
        )}
        {line !== null && omitsSource(report) && (
          <p className="muted">This run holds no source, so the line is not shown.</p>
        )}
        <div>
          <h3>In this run</h3>
          <ul>
            {evidence.map((text) => (
              <li key={text}>
                <Sentence>{text}</Sentence>
              </li>
            ))}
          </ul>
        </div>
        <div className="toolbar">
          <EditLink file={file} line={line} finding={index} className="button primary">
            Edit and rerun
          </EditLink>
          {place && holdsSource(report) && <LineLink place={place}>Show in source</LineLink>}
          {hasTimeline && <ShowInTimeline q={find}>Show in timeline</ShowInTimeline>}
        </div>
      </div>
      <Rewrite finding={finding} />
    </div>
  );
}
