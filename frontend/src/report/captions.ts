// The report identifies some rows only by their caption. Every caption that the dashboard matches is here, and must
// stay equal to the backend's.

/** The remainder that holds backward work which could not be linked to a forward op. */
export const UNLINKED_BACKWARD = "Backward with no recorded forward op";

/** On each clock, the remainder of which the rows' Python time is a part. */
export const BETWEEN_OPS = { host: "Python and idle", device: "Device idle" };

/** The row that adds up the cheapest rows of a table that is too large. */
export const FOLDED = "Smaller items";

/** The remainder that holds collectives. */
export const COMMUNICATION = "Communication";

/** The remainders in `module_rest` that hold ops. The flame graph has these ops, and no other remainder. */
export const OPS_OUTSIDE_MODULES = ["Forward ops outside modules", "Backward ops outside modules"];

/** The row of `roles` for replayed CUDA and HIP graphs. */
export const GRAPH_LAUNCH = "graph launch";

/** The pool in `memory` that is not a GPU's. */
export const HOST_MEMORY = "Host";

/** The names in `levels` that a page asks about when it has nothing to show. */
export type LevelName = "ops" | "functions" | "modules" | "kernels" | "memory" | "shapes and FLOPs";

/** Return the CSS variable that colours a phase or a part of device time. It is named by the caption's last word. */
export const colourName = (part: string) => part.split(" ").at(-1)!.toLowerCase();

/** Explanations of the rows of a device's `idle`. */
export const IDLE_MEANINGS: Record<string, string> = {
  "data loading": "the host was fetching from a DataLoader",
  "host too slow to launch": "the host had not yet launched the next kernel",
  synchronisation: "a blocking call, such as .item() or a pageable copy, let the queue run dry",
  other: "the next work was already queued: launch latency, or a wait for another stream",
};

/** Explanations of the rows of `roles`. */
export const ROLE_MEANINGS: Record<string, string> = {
  recomputation: "a checkpoint's second forward pass, inside backward",
  "gradient accumulation": "adding gradients into .grad",
  "compiled region": "torch.compile's code, forward and backward",
  [GRAPH_LAUNCH]: "a replayed CUDA or HIP graph",
};

/** Explanations of the rows of a sampled run's `work`. */
export const WORK_MEANINGS: Record<string, string> = {
  Compute: "Julia code, and libraries other than BLAS",
  Allocation: "getting memory",
  Dispatch: "dynamic calls and boxing",
  BLAS: "matrix products and factorisations",
  Compilation: "after the first call",
  GC: "garbage collection",
  Waiting: "for other threads or tasks",
};
