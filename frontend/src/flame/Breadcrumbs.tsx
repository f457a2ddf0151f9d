import { LineLink } from "../report/LineLink";
import { useRun } from "../report/RunContext";
import { holdsSource } from "../report/source";
import { ShowInTimeline } from "../timeline/ShowInTimeline";
import type { SourceLocation } from "../ui/Place";
import { nodeSearchTerm, type Node, pathTo } from "./tree";

/** Return the source line of a node. For a function this is its costliest line. */
function placeOf(node: Node): SourceLocation | undefined {
  const found = [node, node.parent, ...(node.kind === "function" ? node.children : [])].find(
    (one) => one?.kind === "line",
  );
  return found && { file: found.file!, line: found.line! };
}

/** Show the path to the zoomed node, with links to it in the source and the timeline. */
export function Breadcrumbs({ top, onZoom }: { top: Node; onZoom: (node: Node) => void }) {
  const { run, report } = useRun();
  const place = holdsSource(report) && placeOf(top);
  const q = nodeSearchTerm(top);
  return (
    <header className="toolbar flame-trail">
      <nav className="grow" aria-label="Zoom">
        {pathTo(top).map((node) => (
          <button
            key={node.id}
            className="quiet clip"
            title={[node.name, node.detail].filter(Boolean).join("\n")}
            aria-current={node === top ? "location" : undefined}
            onClick={() => onZoom(node)}
          >
            {node.label}
          </button>
        ))}
      </nav>
      {place && <LineLink place={place}>Show line {place.line} in source</LineLink>}
      {q && !run.is_pruned && <ShowInTimeline q={q}>Show in timeline</ShowInTimeline>}
      <span className="muted">{top.parent ? "Esc goes back" : "Click a bar, or use the arrow keys and Enter"}</span>
    </header>
  );
}
