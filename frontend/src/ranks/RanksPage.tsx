import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { Collectives } from "../device/Collectives";
import { PARTIAL_PEAK, peakText } from "../memory/kinds";
import { useRun } from "../report/RunContext";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { bytes, duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Legend, PHASES } from "../ui/phases";
import { Empty } from "../ui/states";
import { HeatMap } from "./HeatMap";
import { RankLink } from "./RankLink";
import { Verdict } from "./Verdict";

type Row = Schemas["RankRow"];
type Parts = (row: Row) => Schemas["NamedTime"][];

// With more ranks than this, a table no longer shows at a glance which of them differ.
const MOST_WITHOUT_HEAT_MAP = 32;
const RANK = {
  ...textColumn<Row>("rank", "Rank", () => null),
  value: (row: Row) => row.rank,
  show: (row: Row) => <RankLink row={row} />,
};
const STEP = numberColumn<Row>("step", "Step", (row) => row.step_us, duration);
const WAITS = [
  numberColumn<Row>("collectives", "Collectives", (row) => row.collective_us, duration),
  numberColumn<Row>("waiting", "Waiting", (row) => row.wait_us, duration, {
    title: "The time in collectives before the last rank arrived",
  }),
];
const PEAK = numberColumn<Row>("peak", "Peak memory", (row) => row.peak_bytes, bytes, {
  width: 150,
  title: `With "+ earlier", it is ${PARTIAL_PEAK}`,
  show: peakText,
});
const phasesOf: Parts = (row) => row.phases;
const devicePartsOf: Parts = (row) => row.device_parts;

export function RanksPage() {
  const { ranks } = useRun().report;
  const deviceParts = useMemo(
    () => ranks.find((row) => row.device_parts.length)?.device_parts.map(({ name }) => name),
    [ranks],
  );
  if (!ranks.length) {
    return (
      <Empty title="This run has one rank">
        <p className="muted">Upload the traces of all ranks together, or an archive of their folder.</p>
      </Empty>
    );
  }
  const after = [...WAITS, ...(ranks.some((row) => row.peak_bytes !== null) ? [PEAK] : [])];
  return (
    <>
      <Verdict />
      {ranks.length > MOST_WITHOUT_HEAT_MAP && <HeatMap />}
      <ByRank title="Phases of each rank" names={PHASES} partsOf={phasesOf} after={deviceParts ? [] : after} />
      {deviceParts && (
        <ByRank title="Device time of each rank" names={deviceParts} partsOf={devicePartsOf} after={after} />
      )}
      <Collectives />
    </>
  );
}

interface Props {
  title: string;
  names: readonly string[];
  partsOf: Parts;
  after: Column<Row>[];
}

function ByRank({ title, names, partsOf, after }: Props) {
  const parts = names.map((name) =>
    numberColumn<Row>(
      name,
      name.replace("communication", "comm.").replace(/^./, (letter) => letter.toUpperCase()),
      (row) => partsOf(row).find((part) => part.name === name)?.us ?? null,
      duration,
      name.length > 12 ? { width: 124 } : {},
    ),
  );
  return (
    <Panel
      title={title}
      aside={
        <>
          <span className="muted grow">Per step, each on its own clock</span>
          <Legend phases={names} />
        </>
      }
    >
      <Table
        label={title}
        className="scroll short"
        rows={useRun().report.ranks}
        columns={[RANK, STEP, ...parts, ...after]}
        bar={(row) => Object.fromEntries(partsOf(row).map(({ name, us }) => [name, us]))}
      />
    </Panel>
  );
}
