import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Outlet } from "@tanstack/react-router";
import { useMemo } from "react";
import { ApiError } from "../api/client";
import { errorOf } from "../api/retry";
import { shortReportQuery } from "../api/runQueries";
import type { Schemas } from "../api/schemas";
import { RunContext } from "../report/RunContext";
import { ViewLink } from "../report/ViewLink";
import { useViewName, VIEWS } from "../report/views";
import { Empty, ErrorNotice, Waiting } from "../ui/states";
import { RunTabs } from "./RunTabs";

const route = getRouteApi("/runs/$runId");

/** Load the report with its long tables shortened, and then in full those that the current view needs. */
export function RunViews({ run }: { run: Schemas["Run"] }) {
  const asked = route.useSearch().rank;
  const name = useViewName();
  const view = VIEWS[name ?? ""];
  const ofAsked = useQuery(shortReportQuery(run, asked));
  const lacksRank = asked !== undefined && ofAsked.error instanceof ApiError && ofAsked.error.status === 404;
  const ofLowest = useQuery({ ...shortReportQuery(run, undefined), enabled: lacksRank });
  const [short, rank] = lacksRank ? [ofLowest, undefined] : [ofAsked, asked];

  const needed = lacksRank ? [] : view.needs.filter((part) => short.data?.shortened.includes(part));
  const whole = useQuery({
    ...shortReportQuery(run, rank, needed),
    enabled: needed.length > 0 && !short.isPlaceholderData,
  });
  const isLacking = needed.length > 0 && !whole.data;
  const loaded = needed.length && whole.data ? whole.data : short.data;
  const context = useMemo(() => (loaded ? { run, rank, ...loaded } : null), [run, rank, loaded]);
  const error = errorOf(short) ?? (isLacking ? errorOf(whole) : null);
  // The timeline needs no report, so it does not wait for one.
  const isReady = name === "timeline" || (loaded && (!isLacking || (view.startsEarly && !whole.isError)));
  return (
    <RunContext value={context}>
      {loaded ? <RunTabs /> : name === "timeline" && <div className="places" />}
      <ErrorNotice error={error} />
      {lacksRank ? (
        loaded && (
          <Empty title={`This run has no rank ${asked}`}>
            <ViewLink view={name ?? ""}>Show rank {loaded.report.rank ?? 0}</ViewLink>
          </Empty>
        )
      ) : isReady ? (
        <Outlet />
      ) : (
        !error && <Waiting />
      )}
    </RunContext>
  );
}
