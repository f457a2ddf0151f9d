import { useMemo } from "react";
import { useRun } from "../report/RunContext";
import { Switch } from "../ui/filters";
import { duration, share } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Bar, Swatch } from "../ui/phases";
import { barOfCauses, CAUSES, causeTitle } from "./causes";
import { Notes } from "./Notes";
import { GROUPING_TITLES, groupingsOf, isParallel, pathRowsOf } from "./pathRows";
import { PathTable } from "./PathTable";
import { WhatIfLink } from "./WhatIfLink";

interface Props {
  by: string | undefined;
  onGrouping: (by: string) => void;
}

/** Show the critical path of the profiled steps, and where their host waits for a device. */
export function RecordedPath({ by: chosen, onGrouping }: Props) {
  const { report } = useRun();
  const groupings = groupingsOf(report);
  const by = groupings.find((one) => one === chosen) ?? groupings[0]!;
  const rows = useMemo(() => pathRowsOf(report, by), [report, by]);
  const stepUs = report.steps.mean_us;
  const about = isParallel(report)
    ? `The chain of work that sets the mean profiled step of ${duration(stepUs)}. Work off it is hidden behind it`
    : `Nothing ran beside the host, so all of the mean profiled step of ${duration(stepUs)} is on the path`;
  return (
    <>
      <Panel title="Critical path as recorded" aside={about}>
        <Causes />
        <Notes notes={report.critical_notes} />
      </Panel>
      <Panel
        title="What is on the path"
        aside={
          <>
            <Switch label="Group by" options={groupings} value={by} onChange={onGrouping} />
            {by === "module" && <span className="muted">A row leaves out its submodules. A what-if includes them</span>}
          </>
        }
      >
        <PathTable key={by} label={`Critical path by ${by}`} nameHeading={GROUPING_TITLES[by]} {...{ rows, stepUs }} />
      </Panel>
      {report.synchronisations.length > 0 && (
        <Panel
          title="Synchronisations"
          aside="Where the host waits for a device. The gain from removing one can differ from its wait"
        >
          <PathTable
            label="Synchronisations"
            nameHeading="Place"
            timeHeading="Wait"
            rows={report.synchronisations}
            stepUs={stepUs}
          />
        </Panel>
      )}
    </>
  );
}

function Causes() {
  const { critical_path, steps } = useRun().report;
  const causes = critical_path.filter(({ us }) => us > 0).sort((one, other) => other.us - one.us);
  return (
    <div className="padded account">
      <Bar parts={barOfCauses(critical_path)} fullUs={steps.mean_us} />
      <table aria-label="Critical path by cause">
        <tbody>
          {causes.map(({ name, us }) => {
            const { meaning, target } = CAUSES.get(name) ?? {};
            return (
              <tr key={name}>
                <td>
                  <Swatch phase={name} />
                  {causeTitle(name)}
                  <span className="muted aside">{meaning}</span>
                </td>
                <td className="number">{duration(us)}</td>
                <td className="number muted">{share(us, steps.mean_us)}</td>
                <td className="number">{target && <WhatIfLink target={target} />}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </div>
  );
}
