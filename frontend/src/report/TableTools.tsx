import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { download } from "../api/client";
import { OFFLINE_REPORT } from "../offline/report";
import { SearchBox } from "../ui/filters";
import { ErrorNotice } from "../ui/states";
import { useRun } from "./RunContext";
import { useViewName, VIEWS } from "./views";

interface Props {
  /** The table's name in the API. */
  table: string;
  noun: string;
  query: string | undefined;
  onQuery: (query: string | undefined) => void;
  children: ReactNode;
}

export function TableTools({ table, noun, query, onQuery, children }: Props) {
  const { run, report, shortened } = useRun();
  const isLoading = VIEWS[useViewName() ?? ""].needs.some((part) => shortened.includes(part));
  const [parameter, stem] = report.ranks.length ? [`&rank=${report.rank}`, `-rank${report.rank}`] : ["", ""];
  const save = useMutation({
    mutationFn: (format: string) =>
      download(`/api/v1/runs/${run.id}/tables/${table}?format=${format}${parameter}`, `${run.name}${stem}-${table}`),
  });
  return (
    <>
      <div className="toolbar table-tools">
        <SearchBox label={`Search ${noun}`} value={query} onChange={onQuery} />
        {isLoading && (
          <span className="strong" role="status" aria-busy>
            These are the costliest rows. The others are loading…
          </span>
        )}
        {children}
        {!OFFLINE_REPORT &&
          ["CSV", "JSON"].map((format) => (
            <button key={format} disabled={save.isPending} onClick={() => save.mutate(format.toLowerCase())}>
              {query ? `Export all rows as ${format}` : `Export ${format}`}
            </button>
          ))}
      </div>
      <ErrorNotice error={save.error} />
    </>
  );
}
