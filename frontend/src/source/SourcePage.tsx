import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useCallback, useMemo } from "react";
import { sourceQuery } from "../api/queries";
import { ClockNote } from "../report/ClockNote";
import { hasPython } from "../report/python";
import { TABLES } from "../report/rows";
import { useRun } from "../report/RunContext";
import { holdsSource, omitsSource } from "../report/source";
import { totalUs } from "../report/timing";
import { ViewLink } from "../report/ViewLink";
import { share } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { Code } from "./Code";
import { LineDetails } from "./LineDetails";
import { RankedLines, rankingOf } from "./RankedLines";

const route = getRouteApi("/runs/$runId/source");

export function SourcePage() {
  const { report } = useRun();
  if (holdsSource(report)) return <Source />;
  if (omitsSource(report))
    return (
      <Empty title="This run holds no source">
        <p className="muted">
          It was recorded without the text of its files. The time of each line is under{" "}
          <ViewLink view="lines">Lines</ViewLink>.
        </p>
      </Empty>
    );
  return (
    <Empty title="No source lines in this run">
      <p className="muted">{TABLES.lines.whenEmpty(report)}</p>
    </Empty>
  );
}

function Source() {
  const { run, report } = useRun();
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const ranking = rankingOf(report.lines);
  const ranked = useMemo(() => report.lines.toSorted((a, b) => ranking.us(b) - ranking.us(a)), [report, ranking]);
  const file = search.file ?? ranked[0]!.file;
  const rows = useMemo(() => ranked.filter((row) => row.file === file), [ranked, file]);
  const held = useMemo(() => {
    const [pool] = report.memory;
    const lines = pool?.includes_earlier ? pool.at_peak?.lines : null;
    return lines ? new Map(lines.filter((row) => row.file === file).map((row) => [row.line!, row.bytes])) : undefined;
  }, [report, file]);
  const places = [...rows, ...report.phase_lines, ...report.lines.flatMap(({ called_from }) => called_from ?? [])];
  const selectable = new Set(places.flatMap((place) => (place.file === file ? (place.line ?? []) : [])));
  const line = search.line ?? rows[0]?.line;
  const select = useCallback(
    (line: number) => void navigate({ search: ({ rank }) => ({ file, line, rank }), replace: true }),
    [navigate, file],
  );
  const source = useQuery(sourceQuery(run.id, file));
  const files = new Map<string, number>();
  for (const row of report.lines) files.set(row.file, (files.get(row.file) ?? 0) + totalUs(row));
  // A file that only calls into a library has no timed line, and can still be linked to.
  if (!files.has(file)) files.set(file, 0);
  const fullUs = ranked.reduce((most, row) => Math.max(most, row.forward_us, row.backward_us, row.python_us ?? 0), 0);
  return (
    <div className="source">
      <section className="panel">
        <header className="toolbar">
          <select
            aria-label="File"
            value={file}
            onChange={({ target }) => void navigate({ search: ({ rank }) => ({ file: target.value, rank }) })}
          >
            {[...files].map(([name, us]) => (
              <option key={name} value={name}>
                {name} ({share(us, report.steps.mean_us)})
              </option>
            ))}
          </select>
          <ClockNote />
        </header>
        <Loaded query={source}>
          {({ text }) => (
            <Code
              key={file}
              text={text}
              file={file}
              rows={rows}
              selectable={selectable}
              fullUs={fullUs}
              hasPython={hasPython(ranked)}
              held={held}
              selected={line}
              onSelect={select}
            />
          )}
        </Loaded>
      </section>
      <aside className="stack">
        <LineDetails row={rows.find((row) => row.line === line)} file={file} line={line} />
        <RankedLines ranked={ranked} ranking={ranking} />
      </aside>
    </div>
  );
}
