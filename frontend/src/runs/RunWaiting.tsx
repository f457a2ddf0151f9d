import { Link } from "@tanstack/react-router";
import type { Schemas } from "../api/schemas";
import { Sentence } from "../ui/Panel";
import { Progress, Waiting } from "../ui/states";

/** Says what is happening to a run that is not ready. Above a report, or when nothing is happening, it is a notice. */
export function RunWaiting({ run }: { run: Schemas["Run"] }) {
  if (run.waiting === null) return null;
  const text = (
    <>
      <Sentence>{run.waiting}</Sentence>{" "}
      {run.progress !== null && !run.is_stalled && <Progress label="Read" share={run.progress} />}
    </>
  );
  if (!run.is_stalled && !run.has_report) return <Waiting>{text}</Waiting>;
  return (
    <p className="notice" role="status">
      {run.has_report && run.parts > 0 && "This report lacks the latest ranks. "}
      {run.is_stalled && !run.has_report && <b>The run is stored, and waits to be read. </b>}
      {text} {run.is_stalled && <Link to="/workers">See the ingest services</Link>}
    </p>
  );
}
