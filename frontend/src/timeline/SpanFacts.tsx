import type { ReactNode } from "react";
import { LineLink } from "../report/LineLink";
import { Facts } from "../ui/Facts";
import { count, duration } from "../ui/format";
import { PHASES } from "../ui/phases";
import type { Hit } from "./geometry";

export function SpanFacts({ hit: { tile, entry } }: { hit: Hit }) {
  const text = (column: number[]) => tile.texts[column[entry]!];
  const [name, op, file] = [text(tile.name), text(tile.op), text(tile.file)];
  const others = tile.count[entry]! - 1;
  const facts: [string, ReactNode][] = [
    ["Duration", duration((tile.end_ns[entry]! - tile.start_ns[entry]!) / 1e3)],
    ["Phase", PHASES[tile.phase[entry]!]],
    ["Part of", text(tile.role)],
    ["Forward op", op !== name && op],
    ["Line", file && <LineLink place={{ file, line: tile.line[entry]! }} />],
    ["Module", text(tile.module)],
    ["Shapes", text(tile.shape)],
    ["Also here", others > 0 && `${count(others)} shorter; zoom in to see them`],
  ];
  return (
    <>
      <code className="span-name">{name}</code>
      <Facts facts={facts.filter(([, value]) => Boolean(value))} />
    </>
  );
}
