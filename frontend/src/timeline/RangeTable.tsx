import { useQuery } from "@tanstack/react-query";
import { useMemo, useState } from "react";
import type { Schemas } from "../api/schemas";
import { numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { Switch } from "../ui/filters";
import { count, duration, share } from "../ui/format";
import { Loaded } from "../ui/states";
import { PlaceOrName } from "../ui/Place";
import { causeTitle } from "../whatif/causes";
import { type LoadedSection, summaryQuery } from "./sections";
import type { Change } from "./view";
import { lengthNs, shifted, type TimeWindow } from "./window";

type Row = Schemas["SummaryRow"];

const KINDS: Record<string, Row["kind"]> = {
  "Host ops": "ops",
  Device: "device",
  Lines: "lines",
  Modules: "modules",
  Annotations: "annotations",
  Functions: "python",
  Phases: "phases",
  "Path by cause": "causes",
  "Path by line or op": "path",
};
/**
 * Spans of these kinds are not calls: one call has a forward and a backward span, and consecutive calls share a span.
 */
const NOT_CALLS: unknown[] = ["lines", "modules", "phases", "causes", "path"];
const OF_PATH: unknown[] = ["causes", "path"];
const fromNs = (ns: number) => duration(ns / 1e3);

interface Props {
  section: LoadedSection;
  range: TimeWindow;
  change: Change;
  onFit: () => void;
}

const columnsOf = (kind: Row["kind"] | undefined, rangeNs: number, change: Change) => [
  textColumn<Row>("name", "Name", (row) => row.name, {
    show: ({ name }) => (
      <button className="link" title="Find it" onClick={() => change({ q: `name:${name}` })}>
        <code>{kind === "causes" ? causeTitle(name) : <PlaceOrName text={name} />}</code>
      </button>
    ),
  }),
  numberColumn<Row>("count", NOT_CALLS.includes(kind) ? "Spans" : "Calls", (row) => row.count, count),
  numberColumn<Row>("total", "Total", (row) => row.total_ns, fromNs, {
    title: "Inside the range, over all threads or streams",
  }),
  numberColumn<Row>("self", "Self", (row) => row.self_ns, fromNs, { title: "Less what runs inside it" }),
  numberColumn<Row>(
    "share",
    "Of range",
    (row) => row.self_ns,
    (ns) => share(ns, rangeNs),
    { title: "Of the self time" },
  ),
];

/** Summarise a selected range. This renders on every pan and zoom, so its rows and columns are memoised. */
export function RangeTable({ section, range, change, onFit }: Props) {
  const query = useQuery(summaryQuery(section.source, shifted(range, section.offsetNs)));
  const [chosen, setChosen] = useState("");
  const byTitle = useMemo(
    () =>
      new Map(Object.entries(KINDS).map(([title, kind]) => [title, query.data?.filter((row) => row.kind === kind)])),
    [query.data],
  );
  const offered = Object.keys(KINDS).filter((title) => byTitle.get(title)?.length);
  const title = offered.includes(chosen) ? chosen : (offered[0] ?? "");
  const columns = useMemo(() => columnsOf(KINDS[title], lengthNs(range), change), [title, range, change]);
  return (
    <section className="panel range" aria-label="Selected range" aria-busy={query.isFetching}>
      <header className="toolbar">
        <h2>
          What ran in {fromNs(lengthNs(range))} {section.title && `of ${section.title}`}
        </h2>
        <Switch label="Tracks" options={offered} value={title} onChange={setChosen} />
        <span className="muted grow">
          {OF_PATH.includes(KINDS[title]) && "Rough, since short stretches are merged"}
        </span>
        <button onClick={onFit}>
          Fit <kbd>F</kbd>
        </button>
        <button onClick={() => change({ range: undefined })}>Close</button>
      </header>
      <Loaded query={query}>
        {() =>
          offered.length ? (
            <Table label={title} className="scroll" rows={byTitle.get(title)!} columns={columns} />
          ) : (
            <p className="padded muted">Nothing was recorded in this range.</p>
          )
        }
      </Loaded>
    </section>
  );
}
