import { useMemo, useState } from "react";
import type { Schemas } from "../api/schemas";
import { type Column, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { Panel } from "../ui/Panel";
import { Place, placeText } from "../ui/Place";
import { countChange } from "./format";

type Line = Schemas["LineChange"];

function countColumn(name: Schemas["CountChange"]["name"], heading: string, width: number): Column<Line> {
  const find = (row: Line) => row.work?.find((one) => one.name === name);
  return {
    id: name,
    heading,
    width,
    value: (row) => {
      const change = find(row);
      return change ? change.new - change.base : null;
    },
    show: (row) => {
      const change = find(row);
      return change && countChange(change);
    },
  };
}

const COLUMNS = [
  textColumn<Line>("line", "Line", placeText, {
    show: (row) => (
      <>
        <code>
          <Place place={row} />
        </code>
        <code className="muted aside">{row.source}</code>
      </>
    ),
  }),
  countColumn("ops", "Ops", 130),
  countColumn("nodes", "Backward nodes", 140),
  countColumn("flops", "FLOPs", 210),
  countColumn("bytes", "Bytes", 180),
];

/** List the lines whose counts differ. These do not depend on the clock, so they hold whatever the verdict is. */
export function ChangedWork({ lines }: { lines: Line[] }) {
  const rows = useMemo(() => lines.filter((row) => row.work?.length), [lines]);
  const [sort, setSort] = useState("");
  if (!rows.length) return null;
  return (
    <Panel title="Work that changed" aside="Per step. Counted and not timed, so the machine has no part in it">
      <Table label="Changed work" className="scroll" rows={rows} columns={COLUMNS} sort={sort} onSort={setSort} />
    </Panel>
  );
}
