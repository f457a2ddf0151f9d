import { getRouteApi } from "@tanstack/react-router";
import { useCallback, useEffect, useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { UNLINKED_BACKWARD } from "../report/captions";
import { ClockNote } from "../report/ClockNote";
import { NotRecorded } from "../report/NotRecorded";
import { useRun } from "../report/RunContext";
import { duration } from "../ui/format";
import { Empty } from "../ui/states";
import { FlameGraph } from "./FlameGraph";
import { ChildrenTable } from "./ChildrenTable";
import { Breadcrumbs } from "./Breadcrumbs";
import { flameMode, type Mode } from "./mode";
import { buildTree, type Node } from "./tree";
import { WholeStep } from "./WholeStep";

const route = getRouteApi("/runs/$runId/flame");

export function FlamePage() {
  const { report } = useRun();
  const { flame, levels, sampling } = report;
  const { by } = route.useSearch();
  if (!flame) {
    return (
      <Empty title="This run has no flame graph yet">
        <p className="muted">
          An earlier version of Backspan analysed it. It is read again in the background if its file is still there.
        </p>
      </Empty>
    );
  }
  if (!flame.modules.length && !flame.stacks.length) {
    const level = levels.some(({ name, recorded }) => name === "ops" && !recorded) ? "ops" : "functions";
    const otherwise = "No op in a module or in your own code took time on this clock.";
    return <NotRecorded title="No modules or call stacks in this run" level={level} otherwise={otherwise} />;
  }
  const mode = flameMode(report, by);
  const nodes = mode === "module" ? flame.modules : flame.stacks;
  return (
    <>
      <div className="toolbar">
        <ClockNote />
        {mode === "stack" && nodes.length > 0 && (
          <span className="muted">
            {flame.has_callers
              ? `Frames of ${sampling ? "Zygote" : "torch"} and the standard library are left out`
              : "Backspan's capture records the innermost function and line, not their callers"}
          </span>
        )}
      </div>
      {nodes.length ? (
        <Zoomable nodes={nodes} mode={mode} />
      ) : mode === "module" ? (
        <NotRecorded title="No modules in this run" level="modules" otherwise="No nn.Module ran in these steps." />
      ) : (
        <NotRecorded title="No call stacks in this run" level="functions" otherwise="No op ran in your own code." />
      )}
    </>
  );
}

function Zoomable({ nodes, mode }: { nodes: Schemas["FlameNode"][]; mode: Mode }) {
  const { report } = useRun();
  const { at = "" } = route.useSearch();
  const navigate = route.useNavigate();
  const { root, byId } = useMemo(() => buildTree(nodes, report), [nodes, report]);
  const top = byId.get(at) ?? root;
  const zoom = useCallback(
    (node: Node) =>
      void navigate({ search: ({ rank }) => ({ rank, by: mode, at: node.id || undefined }), resetScroll: false }),
    [navigate, mode],
  );
  useEffect(() => {
    const goBack = ({ key }: KeyboardEvent) => {
      if (key === "Escape" && top.parent && !document.querySelector("dialog[open]")) zoom(top.parent);
    };
    addEventListener("keydown", goBack);
    return () => removeEventListener("keydown", goBack);
  }, [top, zoom]);
  return (
    <>
      {!byId.has(at) && <p className="notice">What this link zooms in on is not in this graph, so all is shown.</p>}
      <BackwardGap />
      <section className="panel" aria-label="Flame graph">
        <Breadcrumbs top={top} onZoom={zoom} />
        <FlameGraph top={top} onZoom={zoom} />
      </section>
      <div className="columns flame-tables">
        <ChildrenTable top={top} onZoom={zoom} />
        <WholeStep root={root} />
      </div>
    </>
  );
}

function BackwardGap() {
  const { flame, module_rest, steps } = useRun().report;
  const unlinkedUs = module_rest.find(({ name }) => name === UNLINKED_BACKWARD)?.us ?? 0;
  if (unlinkedUs > 0.01 * steps.mean_us) {
    return (
      <p className="notice">
        {duration(unlinkedUs)} of backward work has no recorded forward op, so the bars below the middle are too short
        by that much in all.
      </p>
    );
  }
  return (
    flame?.lacks_backward && (
      <p className="notice">The backward pass is missing from this recording or cannot be linked to its ops.</p>
    )
  );
}
