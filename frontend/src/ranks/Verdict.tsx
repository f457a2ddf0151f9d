import { Link } from "@tanstack/react-router";
import { useRun } from "../report/RunContext";
import { count, counted, duration } from "../ui/format";

export function Verdict({ withLink = false }: { withLink?: boolean }) {
  const { run, report } = useRun();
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
      {withLink && (
        <Link to="/runs/$runId/ranks" params={{ runId: run.id }}>
          Compare the {ranks.length} ranks
        </Link>
      )}
    </p>
  );
}
