import { useMemo } from "react";
import { LineLink } from "../report/LineLink";
import { useRun } from "../report/RunContext";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { duration, share } from "../ui/format";
import type { PathRow } from "./pathRows";
import { WhatIfLink } from "./WhatIfLink";

interface Props {
  label: string;
  nameHeading: string;
  timeHeading?: string;
  rows: PathRow[];
  stepUs: number;
}

const barOf = ({ us }: PathRow) => ({ other: us });

export function PathTable({ label, nameHeading, timeHeading = "On path", rows, stepUs }: Props) {
  const { lines } = useRun().report;
  const columns = useMemo((): Column<PathRow>[] => {
    const sources = new Map(lines.map(({ file, line, source }) => [`${file}:${line}`, source]));
    const detailOf = ({ file, line }: PathRow) => (line === null ? file : sources.get(`${file}:${line}`));
    const onDevice = numberColumn<PathRow>("device", "On a device", (row) => row.device_us, duration, {
      title: "The part of it that is work on a device. The rest is the host's",
      width: 104,
    });
    return [
      textColumn<PathRow>("name", nameHeading, (row) => `${row.name} ${detailOf(row) ?? ""}`, {
        show: (row) => <Name row={row} detail={detailOf(row)} />,
      }),
      numberColumn<PathRow>("time", timeHeading, (row) => row.us, duration),
      { id: "share", heading: "Of step", value: (row) => share(row.us, stepUs), isSortable: false },
      ...(rows.some((row) => row.device_us) ? [onDevice] : []),
      {
        id: "try",
        heading: "Try",
        value: () => null,
        show: ({ target }) => target && <WhatIfLink target={target} />,
        isSortable: false,
        width: 76,
      },
    ];
  }, [lines, nameHeading, timeHeading, rows, stepUs]);
  return <Table {...{ label, rows, columns }} className="scroll short" bar={barOf} isBarNarrow />;
}

function Name({ row: { name, target, rank, file, line }, detail }: { row: PathRow; detail?: string | null }) {
  return (
    <>
      {target ? (
        <code>{file !== null && line !== null ? <LineLink place={{ file, line }} rank={rank} /> : name}</code>
      ) : (
        <span>{name}</span>
      )}
      {rank !== null && <span className="role">on rank {rank}</span>}
      {detail && <code className="muted aside">{detail}</code>}
    </>
  );
}
