import { Panel } from "../ui/Panel";
import { TimeList } from "./TimeList";
import { useRun } from "./RunContext";

const MEANINGS: Record<string, string> = {
  recomputation: "a checkpoint's second forward pass, inside backward",
  "gradient accumulation": "adding gradients into .grad",
  "compiled region": "torch.compile's code, forward and backward",
  "graph launch": "a replayed CUDA or HIP graph",
};

export function Roles() {
  const { roles, gradient } = useRun().report;
  if (!roles.length) return null;
  const batches = gradient.micro_batches ?? 1;
  return (
    <Panel
      title="Special kinds of work"
      aside={
        batches > 1 ? `Gradients are accumulated over ${batches} backward passes for each optimizer step` : undefined
      }
    >
      <TimeList times={roles} meanings={MEANINGS} />
    </Panel>
  );
}
