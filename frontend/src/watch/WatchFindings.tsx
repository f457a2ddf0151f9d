import type { Schemas } from "../api/schemas";
import { counted, duration } from "../ui/format";
import { Sentence } from "../ui/Panel";
import { Place } from "../ui/Place";
import { rankList } from "./format";
import { isLive } from "./queries";

export function WatchFindings({ summary: { findings, state, ranks } }: { summary: Schemas["JobSummary"] }) {
  const none = `No stall, drift, leak or late rank ${isLive(state) ? "so far" : "was found"}`;
  return (
    <section className="panel findings" aria-label="Findings">
      <header className="toolbar">
        <h2>{findings.length ? `${counted(findings.length, "finding")} over the whole job` : none}</h2>
      </header>
      {findings.map((finding) => (
        <details key={`${finding.kind} ${finding.file} ${finding.line} ${finding.ranks[0]}`}>
          <summary>
            <span className={`severity ${finding.severity}`}>{finding.severity}</span>
            <b>
              <Sentence>{finding.title}</Sentence>
            </b>
            <code className="muted clip where" title={finding.source ?? undefined}>
              {finding.file !== null && finding.line !== null && (
                <Place place={{ file: finding.file, line: finding.line }} />
              )}
            </code>
            {finding.share !== null && (
              <span className="gain">
                about <b>{duration(finding.recoverable_us)}</b> a step, {Math.round(100 * finding.share)}%
                <span className="meter" style={{ backgroundSize: `${100 * finding.share}% 100%` }} />
              </span>
            )}
          </summary>
          <div className="finding">
            <div>
              <h3>In this job</h3>
              {finding.source && (
                <p>
                  <code>{finding.source}</code>
                </p>
              )}
              <ul>
                {finding.evidence.map((text) => (
                  <li key={text}>
                    <Sentence>{text}</Sentence>
                  </li>
                ))}
                {ranks.length > 1 && finding.kind !== "late_rank" && <li>{rankList(finding.ranks)} showed it.</li>}
              </ul>
            </div>
            <div>
              <h3>What to change</h3>
              <p>
                <Sentence>{finding.advice}</Sentence>
              </p>
            </div>
          </div>
        </details>
      ))}
    </section>
  );
}
