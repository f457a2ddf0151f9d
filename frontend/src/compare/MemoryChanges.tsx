import type { Schemas } from "../api/schemas";
import { KIND_TITLES, PARTIAL_PEAK } from "../memory/kinds";
import { numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { bytes } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Swatch } from "../ui/phases";
import { Place } from "../ui/Place";
import { type Comparison, signedBytes } from "./format";

type Row = Schemas["MemoryChange"];

const SIZES = [
  numberColumn<Row>("base", "Base", (row) => row.base_bytes, bytes),
  numberColumn<Row>("new", "New", (row) => row.new_bytes, bytes),
  numberColumn<Row>("change", "Change", (row) => row.delta_bytes, signedBytes, { width: 110 }),
];
const BY_KIND = [
  textColumn<Row>("kind", "Kind", (row) => row.name, {
    show: ({ name }) => (
      <>
        <Swatch phase={name} />
        {KIND_TITLES[name]}
      </>
    ),
  }),
  ...SIZES,
];
const BY_LINE = [
  textColumn<Row>("line", "Line", ({ name, file, line }) => (file ? `${file}:${line}` : name), {
    show: ({ name, file, line, source }) =>
      file && line !== null ? (
        <>
          <code>
            <Place place={{ file, line }} />
          </code>
          <code className="muted aside">{source}</code>
        </>
      ) : (
        name
      ),
  }),
  ...SIZES,
];

export function MemoryChanges({ comparison: { memory_kinds, memory_lines, base } }: { comparison: Comparison }) {
  if (!memory_lines.length && !memory_kinds.some((row) => row.delta_bytes)) return null;
  return (
    <Panel
      title="Memory that changed"
      aside={`What each run holds at its own peak${base.is_whole_peak ? "" : `, ${PARTIAL_PEAK}`}`}
    >
      <Table label="Memory by kind" rows={memory_kinds} columns={BY_KIND} />
      {memory_lines.length > 0 && (
        <Table label="Memory by line" className="scroll short" rows={memory_lines} columns={BY_LINE} />
      )}
    </Panel>
  );
}
