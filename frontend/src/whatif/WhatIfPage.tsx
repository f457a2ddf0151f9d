import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { api, dataOf } from "../api/client";
import { PREFIX } from "../api/prefix";
import { OFFLINE_REPORT } from "../offline/report";
import { useRun } from "../report/RunContext";
import { Sentence } from "../ui/Panel";
import { Empty, Loaded } from "../ui/states";
import { Changes, type ChangeScales } from "./Changes";
import { Prediction } from "./Prediction";
import { RecordedPath } from "./RecordedPath";
import { commandOf, scalesInUrl } from "./scales";

const route = getRouteApi("/runs/$runId/what-if");
const NOT_ANALYSED =
  "An earlier version of Backspan analysed this run. It is read again in the background if its file is still there.";

export function WhatIfPage() {
  const { critical_path, critical_notes } = useRun().report;
  if (critical_path.length) return <Replay />;
  return (
    <Empty title="This run cannot be replayed">
      <p className="muted">
        <Sentence>{critical_notes.join(" ") || NOT_ANALYSED}</Sentence>
      </p>
    </Empty>
  );
}

function Replay() {
  const { run, report } = useRun();
  const { scale = [], by } = route.useSearch();
  const rank = report.ranks.length > 1 ? (report.rank ?? 0) : undefined;
  const navigate = route.useNavigate();
  const change: ChangeScales = (how) =>
    void navigate({ search: (search) => ({ ...search, scale: scalesInUrl(how(search.scale ?? [])) }) });
  const group = (by: string) =>
    void navigate({ search: (search) => ({ ...search, by }), replace: true, resetScroll: false });
  const isAsked = scale.length > 0;
  const query = useQuery({
    queryKey: ["what-if", run.id, run.edition, rank, scale],
    queryFn: () =>
      dataOf(
        api.GET("/api/v1/runs/{run_id}/what-if", { params: { path: { run_id: run.id }, query: { scale, rank } } }),
      ),
    enabled: isAsked && !OFFLINE_REPORT,
    placeholderData: isAsked ? keepPreviousData : undefined,
    staleTime: Infinity,
  });
  return (
    <>
      <Changes scales={scale} scaled={query.data?.scaled} onChange={change} />
      {isAsked && OFFLINE_REPORT && (
        <section className="notice stack" aria-label="Command">
          <p>
            An offline report cannot replay the steps. For the answer, run this with the run's file in place of{" "}
            <code>RUN</code>:
          </p>
          <pre>{commandOf(["RUN"], scale, rank)}</pre>
        </section>
      )}
      {isAsked && !OFFLINE_REPORT && (
        <section className="stack prediction" aria-label="Prediction" aria-busy={query.isFetching}>
          <Loaded query={query}>
            {(answer) => (
              <>
                <Prediction answer={answer} isOfRanks={rank !== undefined} />
                <p className="muted command">
                  In a terminal: <code>{commandOf([run.id, "--server", location.origin + PREFIX], scale, rank)}</code>
                </p>
              </>
            )}
          </Loaded>
        </section>
      )}
      <RecordedPath by={by} onGrouping={group} />
    </>
  );
}
