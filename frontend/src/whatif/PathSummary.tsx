import { Link } from "@tanstack/react-router";
import { useMemo } from "react";
import { useRun } from "../report/RunContext";
import { duration, share } from "../ui/format";
import { Bar, Swatch } from "../ui/phases";
import { barOfCauses, CAUSES, causeTitle } from "./causes";
import { Notes } from "./Notes";
import { GROUPING_TITLES, groupingsOf, isParallel, pathRowsOf } from "./pathRows";
import { PathTable } from "./PathTable";

const TOP_ROWS = 5;
const LEAST_NAMED_SHARE = 0.005;

/** Show the overview's critical path, where something ran beside the host. */
export function PathSummary() {
  const { run, report } = useRun();
  const by = groupingsOf(report).find((one) => one !== "module")!;
  const rows = useMemo(() => (isParallel(report) ? pathRowsOf(report, by).slice(0, TOP_ROWS) : []), [report, by]);
  if (!rows.length) return null;
  const stepUs = report.steps.mean_us;
  const named = report.critical_path.filter(({ us }) => us >= LEAST_NAMED_SHARE * stepUs);
  return (
    <section className="panel path" aria-label="Critical path">
      <div className="padded stack device">
        <div className="toolbar">
          <h2>Critical path</h2>
          {named.map(({ name, us }) => (
            <span key={name} title={CAUSES.get(name)?.meaning}>
              <Swatch phase={name} />
              {causeTitle(name)} {duration(us)} <span className="muted">{share(us, stepUs)}</span>
            </span>
          ))}
          <span className="grow" />
          <Link to="/runs/$runId/what-if" params={{ runId: run.id }}>
            The whole path
          </Link>
        </div>
        <Bar parts={barOfCauses(report.critical_path)} fullUs={stepUs} />
      </div>
      <PathTable label="Top of the critical path" nameHeading={GROUPING_TITLES[by]} {...{ rows, stepUs }} />
      <Notes notes={report.critical_notes} />
    </section>
  );
}
