import { useRun } from "../report/RunContext";
import { ViewLink } from "../report/ViewLink";
import { count, counted, duration } from "../ui/format";

export function Verdict({ withLink = false }: { withLink?: boolean }) {
  const { report } = useRun();
  const { straggler, ranks } = report;
  if (!ranks.length) return null;
  return (
    <p className="panel padded" role="note" aria-label="Straggler">
      {straggler ? (
        <>
          <b>Rank {straggler.rank} is the straggler.</b> It reaches {count(straggler.came_last)} of{" "}
          {counted(straggler.collectives, "collective")} last, and the median rank spends {duration(straggler.late_us)}{" "}
          a step longer in them.
          {report.steps.count === 1 && " With one step, this can also be a late start of its profiler."}
        </>
      ) : ranks.some(({ late_us }) => late_us !== null) ? (
        <>
          <b>No single rank holds the others up.</b> A rank waits at most{" "}
          {duration(Math.max(...ranks.map(({ wait_us }) => wait_us ?? 0)))} a step.
        </>
      ) : (
        "The straggler is unknown, since not all ranks could be compared in their collectives."
      )}{" "}
      {withLink && <ViewLink view="ranks">Compare the {ranks.length} ranks</ViewLink>}
    </p>
  );
}
