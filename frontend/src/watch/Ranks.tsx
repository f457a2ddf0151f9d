import { Link } from "@tanstack/react-router";
import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { bytes, count, duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Status } from "../ui/states";
import type { Watch } from "./queries";

type Rank = Schemas["RankSummary"];

const COLUMNS: Column<Rank>[] = [
  {
    id: "rank",
    heading: "Rank",
    value: ({ rank }) => rank,
    show: ({ rank }) => (
      <Link from="/watches/$watchId" search={(old) => ({ ...old, rank })} replace title="Show this rank's steps">
        {rank}
      </Link>
    ),
  },
  textColumn("state", "State", ({ state }) => state, { show: ({ state }) => <Status status={state} /> }),
  textColumn("host", "Host", ({ host, pid }) => `${host}, process ${pid}`),
  numberColumn("steps", "Steps", ({ steps }) => steps, count),
  numberColumn("step", "Latest step", ({ recent_us }) => recent_us, duration),
  numberColumn("memory", "Memory", (rank) => rank.device_bytes ?? rank.resident_bytes, bytes),
  numberColumn("lag", "Lag", ({ lag_us }) => lag_us, duration),
];

const lagBar = ({ lag_us }: Rank) => ({ communication: Math.max(lag_us ?? 0, 0) });

export function Ranks({ watch: { summary } }: { watch: Watch }) {
  const rows = useMemo(
    () => [...summary.ranks].sort((a, b) => b.stack.length - a.stack.length || (b.lag_us ?? 0) - (a.lag_us ?? 0)),
    [summary.ranks],
  );
  return (
    <Panel title="Ranks" aside="Lag is how much longer than the median rank it works by itself in a step">
      <Table label="Ranks" rows={rows} columns={COLUMNS} bar={lagBar} className="scroll watch-table" />
    </Panel>
  );
}
