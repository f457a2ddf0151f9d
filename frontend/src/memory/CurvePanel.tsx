import { useNavigate } from "@tanstack/react-router";
import { useCallback } from "react";
import type { Schemas } from "../api/schemas";
import { Chart } from "../charts/Chart";
import { OFFLINE_REPORT } from "../offline/report";
import { useRun } from "../report/RunContext";
import { holdsSource, isOwnCapture } from "../report/source";
import { Panel } from "../ui/Panel";
import { Swatch } from "../ui/phases";
import { curve } from "./curve";
import { KIND_TITLES, kindsIn, PARTIAL_PEAK } from "./kinds";

export function CurvePanel({ pool }: { pool: Schemas["MemoryPool"] }) {
  const { run, report, rank } = useRun();
  const navigate = useNavigate();
  const leadsToSource = holdsSource(report) && !OFFLINE_REPORT && pool.places.length > 0;
  const open = useCallback(
    (index: string) => {
      const place = pool.places[Number(index)];
      if (place) void navigate({ to: "/runs/$runId/source", params: { runId: run.id }, search: { ...place, rank } });
    },
    [navigate, pool, run.id, rank],
  );
  const hints = [
    pool.step_start_us.length > 0 && `Dotted lines start a ${isOwnCapture(report) ? "detail " : ""}step`,
    !pool.is_timed && "The snapshot has no times, so the axis counts its entries",
    !OFFLINE_REPORT && "Drag to zoom",
    leadsToSource && "Click to see the line that allocated there",
  ];
  return (
    <Panel
      title={`${pool.name} memory in tensors${pool.includes_earlier ? "" : `, ${PARTIAL_PEAK}`}`}
      aside={hints.filter(Boolean).join(". ")}
    >
      <Chart label="Memory over time" of={pool} plot={curve} onPick={leadsToSource ? open : undefined} />
      <div className="legend padded wraps">
        {kindsIn(pool.kind_bytes).map((kind) => (
          <span key={kind}>
            <Swatch phase={kind} />
            {KIND_TITLES[kind]}
          </span>
        ))}
      </div>
    </Panel>
  );
}
