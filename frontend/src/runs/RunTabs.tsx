import { useNavigate, useSearch } from "@tanstack/react-router";
import { flameMode } from "../flame/mode";
import { useRun } from "../report/RunContext";
import { ViewLink } from "../report/ViewLink";
import { finestTable, PLACES, titleOf, useViewName, type ViewName, VIEWS, viewsOf } from "../report/views";
import { useMayRerun } from "../rerun/offer";

/**
 * Changing the rank clears these URL parameters, because each rank has its own clock and its own span and track ids.
 */
const OF_ONE_RANK = Object.fromEntries(["from", "to", "span", "range", "fold", "pin"].map((key) => [key, undefined]));

/** Show the places that apply to this kind of run, and under them the views of the current one. */
export function RunTabs() {
  const { report } = useRun();
  const view = useViewName();
  const current = view === undefined ? undefined : VIEWS[view].place;
  const mayRerun = useMayRerun();
  return (
    <>
      <div className="places">
        <nav className="tabs" aria-label="Views of the run">
          {PLACES.map((place) => {
            const [first] = viewsOf(place, report);
            const opened = first && VIEWS[first].isGrouping ? finestTable(report) : first;
            return (
              opened !== undefined && (
                <ViewLink key={place} view={opened} isCurrent={place === current}>
                  {place}
                </ViewLink>
              )
            );
          })}
          {mayRerun && (
            <ViewLink view="edit" isCurrent={view === "edit"}>
              {VIEWS.edit.title}
            </ViewLink>
          )}
        </nav>
        {report.ranks.length > 0 && <RankChoice />}
      </div>
      {current === "Code" && <CodeViews view={view!} />}
      {current === "Hardware" && (
        <div className="toolbar">
          <Views label="Views of the hardware" names={viewsOf("Hardware", report)} current={view} />
        </div>
      )}
    </>
  );
}

function Views({ label, names, current }: { label: string; names: ViewName[]; current?: ViewName }) {
  const { report } = useRun();
  return (
    <nav className="segments" aria-label={label}>
      {names.map((name) => (
        <ViewLink key={name} view={name} isCurrent={name === current}>
          {titleOf(name, report)}
        </ViewLink>
      ))}
    </nav>
  );
}

/** The table and the flame graph are one breakdown, so a grouping that both have stays when the user changes over. */
function CodeViews({ view }: { view: ViewName }) {
  const { report } = useRun();
  const { by } = useSearch({ strict: false });
  const offered = viewsOf("Code", report);
  const groupings = offered.filter((name) => VIEWS[name].isGrouping);
  const isTable = Boolean(VIEWS[view].isGrouping);
  const table = isTable ? view : view === "flame" && by === "module" ? "modules" : finestTable(report);
  const flameBy = view === "modules" ? "module" : view === "lines" || view === "functions" ? "stack" : undefined;
  return (
    <div className="toolbar views">
      <nav className="segments" aria-label="Views of the code">
        {offered.includes("source") && (
          <ViewLink view="source" isCurrent={view === "source"}>
            Source
          </ViewLink>
        )}
        {groupings.length > 0 && (
          <ViewLink view={table} isCurrent={isTable}>
            Table
          </ViewLink>
        )}
        {offered.includes("flame") && (
          <ViewLink view="flame" by={view === "flame" ? by : flameBy} isCurrent={view === "flame"}>
            Flame graph
          </ViewLink>
        )}
      </nav>
      {isTable && (
        <span className="grouping">
          <span className="muted">Group by</span>
          <Views label="Group by" names={groupings} current={view} />
        </span>
      )}
      {view === "flame" && !report.sampling && <FlameGrouping />}
    </div>
  );
}

function FlameGrouping() {
  const mode = flameMode(useRun().report, useSearch({ strict: false }).by);
  return (
    <span className="grouping">
      <span className="muted">Group by</span>
      <nav className="segments" aria-label="Group by">
        <ViewLink view="flame" by="stack" isCurrent={mode === "stack"}>
          Call stack
        </ViewLink>
        <ViewLink view="flame" by="module" isCurrent={mode === "module"}>
          Modules
        </ViewLink>
      </nav>
    </span>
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
