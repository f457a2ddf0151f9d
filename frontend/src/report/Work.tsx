import { Panel } from "../ui/Panel";
import { useRun } from "./RunContext";
import { TimeList } from "./TimeList";

const MEANINGS: Record<string, string> = {
  Compute: "Julia code, and libraries other than BLAS",
  Allocation: "getting memory",
  Dispatch: "dynamic calls and boxing",
  BLAS: "matrix products and factorisations",
  Compilation: "after the first call",
  GC: "garbage collection",
  Waiting: "for other threads or tasks",
};

/** Only a sampled run has these. */
export function Work() {
  const { work } = useRun().report;
  if (!work.length) return null;
  return (
    <Panel title="Kinds of work">
      <TimeList times={work} meanings={MEANINGS} />
    </Panel>
  );
}
