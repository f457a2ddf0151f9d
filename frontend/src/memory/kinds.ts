import type { Schemas } from "../api/schemas";
import { bytes } from "../ui/format";

/** The title of each kind, in the order in which they stack. Each key also names a CSS colour. */
export const KIND_TITLES: Record<string, string> = {
  unknown: "unknown use",
  parameters: "parameters",
  optimizer: "optimizer state",
  gradients: "gradients",
  other: "other tensors",
  inputs: "inputs",
  activations: "saved activations",
  temporaries: "temporaries",
};

export const kindsIn = (sizes: Record<string, unknown>) => Object.keys(KIND_TITLES).filter((kind) => kind in sizes);

/** What follows a peak that is not whole. */
export const PARTIAL_PEAK = "without what was allocated before the recording";

/** Return the pool's failed request, unless the program went on after it. */
export const fatalFailure = ({ failure }: Schemas["MemoryPool"]) => (failure?.outcome === "survived" ? null : failure);

export function peakText({ peak_bytes, is_whole_peak }: { peak_bytes: number | null; is_whole_peak?: boolean | null }) {
  return peak_bytes === null || is_whole_peak ? bytes(peak_bytes) : `${bytes(peak_bytes)} + earlier`;
}
