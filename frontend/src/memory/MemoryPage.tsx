import { getRouteApi } from "@tanstack/react-router";
import { NotRecorded } from "../report/NotRecorded";
import { useRun } from "../report/RunContext";
import { Switch } from "../ui/filters";
import { AtPeak } from "./AtPeak";
import { CurvePanel } from "./CurvePanel";
import { FitPanel } from "./FitPanel";
import { PoolFigures } from "./PoolFigures";
import { SavedByLine } from "./SavedByLine";

const route = getRouteApi("/runs/$runId/memory");

export function MemoryPage() {
  const { memory, provenance } = useRun().report;
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) =>
    void navigate({ search: { ...search, ...changes }, replace: true, resetScroll: false });
  const pool = memory.find(({ name }) => name === search.of) ?? memory[0];
  if (!pool) return <NotRecorded title="No memory was recorded" level="memory" />;
  const canPlan = provenance.recorder === "torch_capture" && pool === memory[0] && pool.includes_earlier;
  return (
    <>
      {memory.length > 1 && (
        <div className="toolbar">
          <Switch
            label="Memory of"
            options={memory.map(({ name }) => name)}
            value={pool.name}
            onChange={(of) => change({ of })}
          />
        </div>
      )}
      <PoolFigures pool={pool} />
      {pool.time_us.length > 1 && <CurvePanel pool={pool} />}
      <AtPeak pool={pool} by={search.by} kind={search.kind} onChange={change} />
      {canPlan && !pool.failure && <FitPanel pool={pool} limit={search.fit} onLimit={(fit) => change({ fit })} />}
      {pool.saved_bytes !== null && <SavedByLine />}
    </>
  );
}
