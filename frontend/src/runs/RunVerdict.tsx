import type { Schemas } from "../api/schemas";
import { counted, UNKNOWN } from "../ui/format";
import { Sentence } from "../ui/Panel";

type Props = Pick<Schemas["Run"], "verdict" | "finding_count" | "top_finding">;

export function RunVerdict({ verdict, finding_count, top_finding }: Props) {
  if (verdict === "healthy") return <span className="pill healthy">Healthy</span>;
  if (verdict === null) return <span className="muted">{UNKNOWN}</span>;
  if (verdict === "unknown")
    return (
      <span className="muted" title="The verdict is unknown: the run cannot show that it is healthy">
        No known fault
      </span>
    );
  return (
    <>
      <span className="pill has-findings">{finding_count ? counted(finding_count, "finding") : "Findings"}</span>
      {top_finding && (
        <small className="two-lines" title={top_finding}>
          <Sentence>{top_finding}</Sentence>
        </small>
      )}
    </>
  );
}
