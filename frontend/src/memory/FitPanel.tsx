import { join } from "shlex";
import type { Schemas } from "../api/schemas";
import { HOST_MEMORY } from "../report/captions";
import { useRun } from "../report/RunContext";
import { SearchBox } from "../ui/filters";
import { bytes, duration } from "../ui/format";
import { Panel, Sentence } from "../ui/Panel";
import { limitBytes, modulesToTry, plansWithin } from "./fit";

const DEFAULT_LIMIT = "80%";

interface Props {
  pool: Schemas["MemoryPool"];
  limit: string | undefined;
  onLimit: (limit: string | undefined) => void;
}

export function FitPanel({ pool, limit: text, onLimit }: Props) {
  const { steps } = useRun().report;
  const limit = limitBytes(text ?? DEFAULT_LIMIT, pool.peak_bytes);
  const isOver = limit !== null && limit < pool.peak_bytes;
  const within = isOver ? plansWithin(pool.plans, limit) : [];
  const nearest = pool.plans.toSorted((a, b) => a.peak_bytes - b.peak_bytes).slice(0, 1);
  const beside =
    pool.name === HOST_MEMORY ? "Python, libraries and the heap" : "the allocator's reserve and the CUDA context";
  return (
    <Panel
      title="Make it fit"
      aside={
        <>
          <SearchBox label="Limit, as 8GiB or 70%" value={text} onChange={onLimit} />
          <span className="muted grow">The figures count tensors. Leave room for {beside}</span>
        </>
      }
    >
      <p className="padded" role="status">
        {limit === null
          ? "Give a size such as 8GiB, or a share of the peak such as 70%."
          : !isOver
            ? `The peak is within ${bytes(limit)} already.`
            : within.length
              ? `To fit in ${bytes(limit)}${text ? "" : `, which is ${DEFAULT_LIMIT} of the peak`}, for the least time:`
              : `No plan that Backspan knows reaches ${bytes(limit)}.${nearest.length ? " This one comes nearest." : ""}`}
        {isOver && steps.disturbed && <span className="muted"> The run was disturbed, so the times are rough.</span>}
      </p>
      <div className="findings">
        {(within.length || !isOver ? within : nearest).map((plan, at) => (
          <Plan key={pool.plans.indexOf(plan)} plan={plan} peakBytes={pool.peak_bytes} isOpen={at === 0} />
        ))}
      </div>
    </Panel>
  );
}

function Plan({ plan, peakBytes, isOpen }: { plan: Schemas["MemoryPlan"]; peakBytes: number; isOpen: boolean }) {
  const { steps, provenance } = useRun().report;
  const slower = plan.step_us / (steps.unprofiled_median_us ?? steps.median_us) - 1;
  const title = plan.changes.map((change) => change.title).join(". ");
  const modules = modulesToTry(plan);
  return (
    <details open={isOpen}>
      <summary>
        <b className="clip grow" title={title}>
          {title}
        </b>
        <span className="gain">
          predicted peak <b>{bytes(plan.peak_bytes)}</b> ({Math.round((100 * plan.peak_bytes) / peakBytes)}%), step{" "}
          <b>{duration(plan.step_us)}</b> (+{Math.round(100 * slower)}%)
        </span>
      </summary>
      <div className="stack padded">
        {plan.changes.map(({ method, title, before, after, caveats }) => (
          <div key={method} className="stack rewrite">
            <p>
              {plan.changes.length > 1 && `${title}. `}
              <span className="muted">
                <Sentence>{caveats.join(" ")}</Sentence>
              </span>
            </p>
            <dl>
              {before && (
                <>
                  <dt>Code like</dt>
                  <dd className="before">
                    <pre>{before}</pre>
                  </dd>
                </>
              )}
              <dt>{before ? "becomes" : "Add"}</dt>
              <dd className="after">
                <pre>{after}</pre>
              </dd>
            </dl>
          </div>
        ))}
        {modules.length > 0 && provenance.command && (
          <p>
            To measure it with no edit:{" "}
            <code>{join(["backspan", "run", "--checkpoint", modules.join(","), ...provenance.command])}</code>
          </p>
        )}
      </div>
    </details>
  );
}
