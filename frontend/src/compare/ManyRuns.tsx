import { useQueries, useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import type { CSSProperties, ReactNode } from "react";
import { runQuery } from "../api/queries";
import { errorOf } from "../api/retry";
import { comparisonQuery } from "../api/runQueries";
import { peakText } from "../memory/kinds";
import { duration, UNKNOWN } from "../ui/format";
import { Place, placeText } from "../ui/Place";
import { ErrorNotice } from "../ui/states";
import {
  changeClass,
  type Comparison,
  intervalText,
  type NamedDelta,
  signed,
  stepText,
  times,
  VERDICTS,
} from "./format";
import { runDetails } from "./runLabels";

const TOP_ROWS = 10;
/** A row's `name` is the same in every comparison. */
type Row = NamedDelta & { note?: string };

const SECTIONS: Record<string, (comparison: Comparison) => Row[]> = {
  Phases: ({ phases }) => phases,
  // A line is known by its place in the base.
  Lines: ({ lines }) =>
    lines.map((row) => {
      const isNew = row.base_file === null || row.base_line === null;
      const place = isNew ? row : { file: row.base_file!, line: row.base_line! };
      const note = isNew ? `, new${row.source === null ? "" : `: ${row.source}`}` : "";
      return { ...row, name: placeText(place) + note, place, note };
    }),
  Modules: ({ modules }) => modules.map((row) => ({ ...row, name: [row.root, row.path].filter(Boolean).join(".") })),
  Ops: ({ ops }) => ops,
};

/** Compare each of the other runs with the first. A run that cannot be compared does not hide the others. */
export function ManyRuns({ ids: all, onRemove }: { ids: string[]; onRemove: (index: number) => void }) {
  const [baseId, ...ids] = all;
  const queries = useQueries({ queries: ids.map((id) => comparisonQuery(baseId!, id)) });
  const loaded = queries.flatMap(({ data }) => data?.comparison ?? []);
  const [first] = loaded;
  const line = (
    name: string,
    ofBase: ReactNode,
    each: (comparison: Comparison, index: number) => ReactNode,
    label: ReactNode = name,
  ) => (
    <tr key={name}>
      <td title={name}>{label}</td>
      <td className="number">{ofBase}</td>
      {queries.map(({ data, isError }, index) => (
        <td key={index} className="number">
          {data ? each(data.comparison, index) : <span className="muted">{isError ? UNKNOWN : "…"}</span>}
        </td>
      ))}
    </tr>
  );
  return (
    <>
      {queries.map((query, index) => (
        <ErrorNotice key={index} error={errorOf(query) && `Run ${index + 2}: ${errorOf(query)!.message}`} />
      ))}
      <div className="panel scroll" aria-busy={queries.some(({ isPending }) => isPending)}>
        <table
          className="timings side-by-side"
          aria-label="Runs side by side"
          style={{ "--runs": all.length } as CSSProperties}
        >
          <thead>
            <tr>
              <td />
              {all.map((id, index) => (
                <RunHeading key={index} id={id} index={index} onRemove={() => onRemove(index)} />
              ))}
            </tr>
          </thead>
          <tbody>
            {line("Verdict", "base", ({ verdict }, index) => (
              <Link to="/compare" search={{ runs: `${baseId},${ids[index]}` }} className={`strong ${verdict}`}>
                {VERDICTS[verdict]}
              </Link>
            ))}
            {line("Times as long", "", ({ ratio }) => times(ratio))}
            {line("95% interval", "", ({ interval }) => intervalText(interval))}
            {line("Step", first && `${stepText(first.base)} ${first.basis}`, (one) => (
              <>
                {stepText(one.new)} {one.basis}
                {one.basis !== first?.basis && (
                  <div className="muted">
                    base {stepText(one.base)} {one.basis}
                  </div>
                )}
              </>
            ))}
            {line("Peak memory", first && peakText(first.base), (one) => peakText(one.new))}
            {line("Gradients", "", ({ gradients, gradients_reason }) => (
              <span className={gradients === "differ" ? "slower" : ""} title={gradients_reason}>
                {gradients}
              </span>
            ))}
            {line("Warnings", "", ({ warnings }) => (
              <span title={warnings.join("\n")}>{warnings.length || "none"}</span>
            ))}
          </tbody>
          {Object.entries(SECTIONS).map(([title, rowsOf]) => {
            const tables = new Map(loaded.map((one) => [one, new Map(rowsOf(one).map((row) => [row.name, row]))]));
            const largest = loaded.flatMap(rowsOf).sort((a, b) => Math.abs(b.delta_us) - Math.abs(a.delta_us));
            const names = [...new Set(largest.map(({ name }) => name))].slice(0, TOP_ROWS);
            const cell = (name: string) => (one: Comparison, index: number) => {
              const row = tables.get(one)!.get(name);
              const didNotRun = tables.get(one)!.size > 0 && queries[index]!.data!.is_whole;
              return row ? <Change row={row} /> : <span className="muted">{didNotRun ? "0" : UNKNOWN}</span>;
            };
            return (
              names.length > 0 && (
                <tbody key={title}>
                  <tr>
                    <th colSpan={all.length + 1}>
                      <span>{title} that changed most, per profiled step</span>
                    </th>
                  </tr>
                  {names.map((name) => {
                    const row = largest.find((one) => one.name === name)!;
                    return line(name, duration(row.base_us), cell(name), <Label row={row} />);
                  })}
                </tbody>
              )
            );
          })}
        </table>
      </div>
    </>
  );
}

function RunHeading({ id, index, onRemove }: { id: string; index: number; onRemove: () => void }) {
  const run = useQuery(runQuery(id)).data;
  return (
    <th className="number">
      <div className="run-name">
        <Link to="/runs/$runId" params={{ runId: id }} title={run?.name}>
          {index + 1}. {run?.name ?? id}
        </Link>
        {/* The next run's button moves under the pointer, so a double click would remove that one too. */}
        <button aria-label={`Remove run ${index + 1}`} onClick={({ detail }) => detail <= 1 && onRemove()}>
          ×
        </button>
      </div>
      {run &&
        [run.git_branch, ...runDetails(run)].map((text, at) => (
          <div key={at} className="clip details" title={text ?? undefined}>
            {text}
          </div>
        ))}
    </th>
  );
}

function Label({ row: { name, place, note } }: { row: Row }) {
  if (!place) return name;
  return (
    <code>
      <Place place={place} />
      {note}
    </code>
  );
}

function Change({ row }: { row: Row }) {
  return (
    <>
      <span className={changeClass(row)}>{signed(row.delta_us)}</span>
      <span className="aside">{duration(row.new_us)}</span>
    </>
  );
}
