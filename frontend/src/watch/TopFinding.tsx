import type { Schemas } from "../api/schemas";
import { Sentence } from "../ui/Panel";

/** A listed job with no finding may still have one on a higher rank, so nothing is said of it. */
export function TopFinding({ watch: { top_finding } }: { watch: Schemas["ListedWatch"] }) {
  if (!top_finding) return null;
  return (
    <small className="two-lines" title={top_finding}>
      <b className="slower">
        <Sentence>{top_finding}</Sentence>
      </b>
    </small>
  );
}
