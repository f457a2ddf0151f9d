import { useQueries } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { errorOf } from "../api/retry";
import { comparisonQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { peakText } from "../memory/kinds";
import { duration, UNKNOWN } from "../ui/format";
import { ErrorNotice, Waiting } from "../ui/states";
import { type Comparison, signed, times, changeClass, VERDICTS } from "./format";

const TOP_ROWS = 10;
type Keyed = Schemas["Delta"] & { key: string };

const SECTIONS: Record<string, (comparison: Comparison) => Keyed[]> = {
  Phases: ({ phases }) => phases.map((row) => ({ ...row, key: row.name })),
  // Lines are keyed by their location in the base, which is the same in every comparison.
  Lines: ({ lines }) =>
    lines.map((row) => ({
      ...row,
      key:
        row.base_file === null
          ? `${row.file}:${row.line}, new${row.source === null ? "" : `: ${row.source}`}`
          : `${row.base_file}:${row.base_line}`,
    })),
  Modules: ({ modules }) => modules.map((row) => ({ ...row, key: [row.root, row.path].filter(Boolean).join(".") })),
  Ops: ({ ops }) => ops.map((row) => ({ ...row, key: row.name })),
};

/** Compare each of the other runs with the first. */
export function ManyRuns({ ids: [baseId, ...ids] }: { ids: string[] }) {
  const queries = useQueries({ queries: ids.map((id) => comparisonQuery(baseId!, id)) });
  const all = queries.flatMap(({ data }) => data ?? []);
  const error = queries.map(errorOf).find(Boolean);
  if (error) return <ErrorNotice error={error} />;
  if (all.length < ids.length) return <Waiting />;
  const { base } = all[0]!;
  const line = (title: string, first: ReactNode, each: (comparison: Comparison, id: string) => ReactNode) => (
    <tr key={title}>
      <td title={title}>{title}</td>
      <td className="number">{first}</td>
      {all.map((comparison, index) => (
        <td key={index} className="number">
          {each(comparison, ids[index]!)}
        </td>
      ))}
    </tr>
  );
  return (
    <div className="panel scroll">
      <table className="timings side-by-side" aria-label="Runs side by side">
        <thead>
          <tr>
            <td />
            {[`${base.name} (base)`, ...all.map((one) => one.new.name)].map((name, index) => (
              <th key={index} className="number clip" title={name}>
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {line("Verdict", "", ({ verdict }, id) => (
            <Link to="/compare" search={{ runs: `${baseId},${id}` }} className={`strong ${verdict}`}>
              {VERDICTS[verdict]}
            </Link>
          ))}
          {line(
            "Times as long, 95% interval",
            "",
            ({ ratio, interval }) => `${times(ratio)} (${interval.map(times).join(" to ")})`,
          )}
          {line(
            "Step",
            `${duration(base.step_us)} ${all[0]!.basis}`,
            (one) => `${duration(one.new.step_us)} ${one.basis}`,
          )}
          {line("Peak memory", peakText(base), (one) => peakText(one.new))}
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
          const tables = new Map(all.map((one) => [one, new Map(rowsOf(one).map((row) => [row.key, row]))]));
          const largest = all.flatMap(rowsOf).sort((a, b) => Math.abs(b.delta_us) - Math.abs(a.delta_us));
          const keys = [...new Set(largest.map(({ key }) => key))].slice(0, TOP_ROWS);
          return (
            keys.length > 0 && (
              <tbody key={title}>
                <tr>
                  <th colSpan={all.length + 2}>{title} that changed most, per profiled step</th>
                </tr>
                {keys.map((key) =>
                  line(key, duration(largest.find((row) => row.key === key)!.base_us), (one) => {
                    const row = tables.get(one)!.get(key);
                    if (!row) return <span className="muted">{tables.get(one)!.size ? "0" : UNKNOWN}</span>;
                    return (
                      <>
                        <span className={changeClass(row)}>{signed(row.delta_us)}</span>
                        <span className="aside">{duration(row.new_us)}</span>
                      </>
                    );
                  }),
                )}
              </tbody>
            )
          );
        })}
      </table>
    </div>
  );
}
