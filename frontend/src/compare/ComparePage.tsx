import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { runQuery, runsQuery } from "../api/queries";
import { EditNewLink } from "../rerun/EditNewLink";
import { commaList } from "../ui/format";
import { Empty, Title } from "../ui/states";
import { MAX_COMPARED_RUNS } from "./limit";
import { ManyRuns } from "./ManyRuns";
import { runDetails, runLabel } from "./runLabels";
import { TwoRuns } from "./TwoRuns";

const route = getRouteApi("/compare");

export function ComparePage() {
  const asked = commaList(route.useSearch().runs ?? "");
  const ids = asked.slice(0, MAX_COMPARED_RUNS);
  const navigate = route.useNavigate();
  const show = (runs: string[]) => void navigate({ search: { runs: runs.join(",") || undefined } });
  const project = useQuery({ ...runQuery(ids[0] ?? ""), enabled: ids.length > 0 }).data?.project;
  const others = useQuery(runsQuery({ project, status: "ready", limit: 200 })).data?.items ?? [];
  return (
    <>
      <Title>Compare</Title>
      <div className="toolbar">
        <h1>Compare</h1>
        {ids.length <= 2 &&
          ids.map((id, index) => (
            <RunChip
              key={index}
              id={id}
              role={ids.length < 2 ? "" : index ? "new" : "base"}
              onRemove={() => show(ids.toSpliced(index, 1))}
            />
          ))}
        <span className="grow" />
        {ids.length === 2 && <EditNewLink runId={ids[1]!} />}
        {ids.length === 2 && <button onClick={() => show(ids.toReversed())}>Swap</button>}
        {ids.length < MAX_COMPARED_RUNS && (
          <select
            aria-label="Add a run"
            className="narrow"
            value=""
            // A user who arrives with one run wants to judge that run, so the second becomes the base.
            onChange={({ target }) => show(ids.length === 1 ? [target.value, ...ids] : [...ids, target.value])}
          >
            <option value="" hidden>
              {ids.length === 1 ? "Choose a base" : "Add a run"}
            </option>
            {others
              .filter(({ id }) => !ids.includes(id))
              .map((run) => (
                <option key={run.id} value={run.id}>
                  {runLabel(run)}
                </option>
              ))}
          </select>
        )}
      </div>
      {asked.length > ids.length && (
        <p className="notice" role="status">
          At most {MAX_COMPARED_RUNS} runs can be compared, so these are the first {ids.length} of the {asked.length}.
        </p>
      )}
      {ids.length > 2 ? (
        <ManyRuns ids={ids} onRemove={(index) => show(asked.toSpliced(index, 1))} />
      ) : ids.length === 2 ? (
        <TwoRuns key={ids.join()} ids={ids} />
      ) : (
        <Empty title="Choose two runs or more">
          <p className="muted">
            Add them above, or tick them in <Link to="/">the list of runs</Link>.
          </p>
        </Empty>
      )}
    </>
  );
}

function RunChip({ id, role, onRemove }: { id: string; role: string; onRemove: () => void }) {
  const run = useQuery(runQuery(id)).data;
  return (
    <span className="chip">
      <span className="muted">{role}</span>
      <Link to="/runs/$runId" params={{ runId: id }} className="clip" title={run?.name}>
        {run?.name ?? id}
      </Link>
      <span className="muted details">{run && runDetails(run).join(" · ")}</span>
      <button
        className="quiet"
        aria-label={`Remove ${run?.name ?? id}`}
        onClick={({ detail }) => detail <= 1 && onRemove()}
      >
        ×
      </button>
    </span>
  );
}
