import type { Schemas } from "../api/schemas";
import { HOST_MEMORY } from "../report/captions";
import { LineLink } from "../report/LineLink";
import { Figure } from "../ui/Figure";
import { bytes, counted, UNKNOWN } from "../ui/format";
import { PARTIAL_PEAK } from "./kinds";

const CAUSES = { shortage: "a shortage", fragmentation: "fragmentation", leak: "a leak", unknown: "" };

export function PoolFigures({ pool }: { pool: Schemas["MemoryPool"] }) {
  const when = [pool.peak_step && `step ${pool.peak_step}`, pool.peak_phase !== "other" && pool.peak_phase];
  const hasCurve = pool.time_us.length > 0;
  const isKnown = hasCurve || pool.includes_earlier;
  return (
    <div className="figures">
      {pool.failure && <FailureFigure failure={pool.failure} />}
      <Figure label="Peak" value={isKnown ? bytes(pool.peak_bytes) : UNKNOWN} aside={when.filter(Boolean).join(", ")}>
        {pool.includes_earlier ? "all tensors, with weights and optimizer state" : isKnown && PARTIAL_PEAK}
        {pool.steps_vary && ". The steps differ in size, and a larger one would peak higher"}
      </Figure>
      {hasCurve && (
        <Figure label="When the recording began" value={pool.includes_earlier ? bytes(pool.start_bytes) : UNKNOWN}>
          {pool.includes_earlier ? "weights, optimizer state and all else" : "the profiler did not count it"}
        </Figure>
      )}
      {pool.name === HOST_MEMORY ? (
        <Figure label="Resident" value={bytes(pool.resident_bytes)}>
          the whole process, with Python and torch
        </Figure>
      ) : (
        <Figure label="Most reserved" value={bytes(pool.reserved_bytes)}>
          by the caching allocator
        </Figure>
      )}
      {pool.fragmented_bytes !== null ? (
        <Figure label="Fragmented" value={bytes(pool.fragmented_bytes)}>
          free at the dump, in segments that are partly in use
        </Figure>
      ) : (
        hasCurve && (
          <Figure label="Saved for backward" value={bytes(pool.saved_bytes)}>
            {pool.hiding_nodes
              ? `leaves out ${counted(pool.hiding_nodes, "node")} that will not show what is saved`
              : pool.saved_bytes === null
                ? "only Backspan's own capture records it"
                : "without parameters; a shared storage counts once"}
          </Figure>
        )
      )}
    </div>
  );
}

function FailureFigure({ failure }: { failure: Schemas["MemoryFailure"] }) {
  const { outcome, requested_bytes, cause, file, line } = failure;
  return (
    <Figure
      label={outcome === "killed" ? "Out of memory" : "The request that failed"}
      value={outcome === "killed" ? "killed" : bytes(requested_bytes)}
      aside={CAUSES[cause]}
    >
      {file !== null && line !== null ? <LineLink place={{ file, line }} short /> : "its line is unknown"}
      {outcome === "survived" && "; the program went on"}
    </Figure>
  );
}
