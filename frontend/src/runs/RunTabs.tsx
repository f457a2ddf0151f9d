import { Link, useNavigate } from "@tanstack/react-router";
import { tableOf, TABLES } from "../report/rows";
import { useRun } from "../report/RunContext";
import { holdsSource, omitsSource } from "../report/source";
import { useMayRerun } from "../rerun/offer";

const TAB = { activeProps: { className: "current" }, activeOptions: { exact: true, includeSearch: false } };
/**
 * Changing the rank clears these URL parameters, because each rank has its own clock and its own span and track ids.
 */
const OF_ONE_RANK = Object.fromEntries(["from", "to", "span", "range", "fold", "pin"].map((key) => [key, undefined]));

/**
 * Show the tabs that apply to this kind of run. A tab that is empty for lack of a profiler flag stays, and names the
 * flag.
 */
export function RunTabs() {
  const { run, report } = useRun();
  const params = { runId: run.id };
  const hasSteps = report.steps.count > 0;
  const tables = Object.keys(TABLES)
    .map((name) => [name, tableOf(name, report)] as const)
    .filter(([, table]) => hasSteps && (table.isOffered?.(report) ?? true));
  const mayRerun = useMayRerun();
  const onDevice = report.clock === "device";
  const pages = [
    ["/runs/$runId/flame", "Flame graph", hasSteps],
    ["/runs/$runId/self-times", "Self times", hasSteps && !report.sampling],
    ["/runs/$runId/kernels", "Kernels", onDevice],
    ["/runs/$runId/device", "Device", onDevice],
    ["/runs/$runId/hardware", "Hardware", Boolean(report.account)],
    ["/runs/$runId/what-if", "What if", hasSteps && !report.sampling],
    ["/runs/$runId/memory", "Memory", !report.sampling],
    ["/runs/$runId/flops", "FLOPs", hasSteps && !report.sampling],
    ["/runs/$runId/ranks", "Ranks", report.ranks.length > 0],
    ["/runs/$runId/timeline", "Timeline", hasSteps],
    ["/runs/$runId/edit", "Edit and rerun", mayRerun],
  ] as const;
  return (
    <nav className="tabs ruled" aria-label="Views of the run">
      <Link to="/runs/$runId" params={params} {...TAB}>
        Overview
      </Link>
      {(holdsSource(report) || omitsSource(report)) && (
        <Link to="/runs/$runId/source" params={params} {...TAB}>
          Source
        </Link>
      )}
      {tables.map(([table, { title }]) => (
        <Link key={table} to="/runs/$runId/$table" params={{ ...params, table }} {...TAB}>
          {title}
        </Link>
      ))}
      {pages.map(
        ([to, title, isOffered]) =>
          isOffered && (
            <Link key={to} to={to} params={params} {...TAB}>
              {title}
            </Link>
          ),
      )}
      {report.ranks.length > 0 && <RankChoice />}
    </nav>
  );
}

function RankChoice() {
  const { rank, ranks, straggler } = useRun().report;
  const navigate = useNavigate();
  return (
    <select
      aria-label="Rank"
      value={rank ?? 0}
      onChange={({ target }) =>
        void navigate({
          to: ".",
          search: (search) => ({ ...search, ...OF_ONE_RANK, rank: Number(target.value) }),
        })
      }
    >
      {ranks.map((row) => (
        <option key={row.rank} value={row.rank}>
          Rank {row.rank}
          {row.rank === straggler?.rank && ", the straggler"}
        </option>
      ))}
    </select>
  );
}
