import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import type { Schemas } from "../api/client";
import { Switch } from "../ui/filters";
import { FlatTable, numberColumn, textColumn } from "../ui/FlatTable";
import { count, duration, share } from "../ui/format";
import { Loaded } from "../ui/states";
import { type Shown, summaryQuery } from "./sections";
import type { Change } from "./view";
import { lengthNs, shifted, type TimeWindow } from "./window";

type Row = Schemas["SummaryRow"];

const KINDS: Record<string, Row["kind"]> = {
  "Host ops": "ops",
  Device: "device",
  Lines: "lines",
  Modules: "modules",
  Annotations: "annotations",
  Python: "python",
  Phases: "phases",
};
const fromNs = (ns: number) => duration(ns / 1e3);

interface Props {
  section: Shown;
  range: TimeWindow;
  change: Change;
  onFit: () => void;
}

export function RangeTable({ section, range, change, onFit }: Props) {
  const query = useQuery(summaryQuery(section.source, shifted(range, section.offsetNs)));
  const [chosen, setChosen] = useState("");
  const offered = Object.keys(KINDS).filter((title) => query.data?.some(({ kind }) => kind === KINDS[title]));
  const title = offered.includes(chosen) ? chosen : (offered[0] ?? "");
  const columns = [
    textColumn<Row>("name", "Name", (row) => row.name, {
      show: ({ name }) => (
        <button className="link" title="Find it" onClick={() => change({ q: `name:${name}` })}>
          <code>{name}</code>
        </button>
      ),
    }),
    numberColumn<Row>("count", "Calls", (row) => row.count, count),
    numberColumn<Row>("total", "Total", (row) => row.total_ns, fromNs, {
      title: "Inside the range, over all threads or streams",
    }),
    numberColumn<Row>("self", "Self", (row) => row.self_ns, fromNs, { title: "Less what runs inside it" }),
    numberColumn<Row>(
      "share",
      "Of range",
      (row) => row.self_ns,
      (ns) => share(ns, lengthNs(range)),
      { title: "Of the self time" },
    ),
  ];
  return (
    <section className="panel range" aria-label="Selected range" aria-busy={query.isFetching}>
      <header className="toolbar">
        <h2>
          What ran in {fromNs(lengthNs(range))} {section.title && `of ${section.title}`}
        </h2>
        <Switch label="Tracks" options={offered} value={title} onChange={setChosen} />
        <span className="grow" />
        <button onClick={onFit}>
          Fit <kbd>F</kbd>
        </button>
        <button onClick={() => change({ range: undefined })}>Close</button>
      </header>
      <Loaded query={query}>
        {(rows) =>
          offered.length ? (
            <FlatTable
              label={title}
              className="scroll"
              rows={rows.filter(({ kind }) => kind === KINDS[title])}
              columns={columns}
            />
          ) : (
            <p className="padded muted">Nothing was recorded in this range.</p>
          )
        }
      </Loaded>
    </section>
  );
}
