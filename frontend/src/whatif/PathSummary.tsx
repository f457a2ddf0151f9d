// The overview shows the critical path only where something ran beside the host.
import { useMemo } from "react";
import { useRun } from "../report/RunContext";
import { Split } from "../report/Split";
import { ViewLink } from "../report/ViewLink";
import { Panel } from "../ui/Panel";
import { CAUSES, causeTitle } from "./causes";
import { Notes } from "./Notes";
import { GROUPING_TITLES, groupingsOf, isParallel, pathRowsOf } from "./pathRows";
import { PathTable } from "./PathTable";

const TOP_ROWS = 5;

export function PathSplit() {
  const { report } = useRun();
  if (!isParallel(report)) return null;
  const parts = report.critical_path.map(({ name, us }) => ({
    name: causeTitle(name),
    colour: name,
    meaning: CAUSES.get(name)?.meaning,
    us,
  }));
  return (
    <Split title="Critical path" parts={parts}>
      <ViewLink view="what-if">The whole path</ViewLink>
    </Split>
  );
}

export function PathSummary() {
  const { report } = useRun();
  const by = groupingsOf(report).find((one) => one !== "module")!;
  const rows = useMemo(() => (isParallel(report) ? pathRowsOf(report, by).slice(0, TOP_ROWS) : []), [report, by]);
  if (!rows.length) return null;
  return (
    <Panel title="What the step waits for" aside="The longest parts of the critical path">
      <PathTable
        label="Top of the critical path"
        nameHeading={GROUPING_TITLES[by]}
        rows={rows}
        stepUs={report.steps.mean_us}
      />
      <Notes notes={report.critical_notes} />
    </Panel>
  );
}
