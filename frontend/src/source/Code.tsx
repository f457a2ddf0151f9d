import { memo, useEffect, useMemo, useRef } from "react";
import type { Schemas } from "../api/schemas";
import { bytes, duration } from "../ui/format";
import { Bar } from "../ui/phases";
import { highlightLines, type Token } from "./highlight";
import { Tokens } from "./Tokens";

type LineRow = Schemas["LineRow"];
const PASSES = ["forward", "backward"] as const;

interface Props {
  text: string;
  file: string;
  rows: LineRow[];
  /** The lines that can be selected: those with a row, and others that have details. */
  selectable: Set<number>;
  /** The time of a full bar. It is the same for every file and for every gutter. */
  fullUs: number;
  hasPython: boolean;
  /** What each line holds at the peak of memory, if that is known. */
  held?: Map<number, number>;
  selected?: number;
  onSelect: (line: number) => void;
}

export function Code({ text, file, rows, selectable, fullUs, hasPython, held, selected, onSelect }: Props) {
  const lines = useMemo(() => highlightLines(text, file), [text, file]);
  const byLine = useMemo(() => new Map(rows.map((row) => [row.line, row])), [rows]);
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const view = box.current!;
    const line = view.querySelector<HTMLElement>(".selected");
    if (!line) return;
    const offsetPx = line.offsetTop - view.scrollTop;
    if (offsetPx < 30 || offsetPx > view.clientHeight - 30) view.scrollTop = line.offsetTop - view.clientHeight / 3;
  }, [selected]);
  return (
    <div
      ref={box}
      className={`code${hasPython ? " with-python" : ""}${held ? " with-memory" : ""}`}
      tabIndex={0}
      aria-label="Source"
      role="group"
    >
      <div className="line heading">
        <span>Forward</span>
        <span>Backward</span>
        {hasPython && <span>Python</span>}
        {held && (
          <span className="held" title="The memory that the line holds at the peak">
            At peak
          </span>
        )}
      </div>
      {lines.map((tokens, index) => (
        <Line
          key={index}
          number={index + 1}
          tokens={tokens}
          row={byLine.get(index + 1)}
          fullUs={fullUs}
          hasPython={hasPython}
          heldBytes={held && (held.get(index + 1) ?? 0)}
          isSelectable={selectable.has(index + 1)}
          isSelected={index + 1 === selected}
          onSelect={onSelect}
        />
      ))}
    </div>
  );
}

interface LineProps extends Pick<Props, "fullUs" | "hasPython" | "onSelect"> {
  number: number;
  tokens: Token[];
  row?: LineRow;
  heldBytes?: number;
  isSelectable: boolean;
  isSelected: boolean;
}

const Line = memo(function Line({
  number,
  tokens,
  row,
  heldBytes,
  fullUs,
  hasPython,
  isSelectable,
  isSelected,
  onSelect,
}: LineProps) {
  return (
    <div
      className={`line${isSelectable ? " timed" : ""}${isSelected ? " selected" : ""}`}
      data-line={number}
      onClick={() => isSelectable && onSelect(number)}
    >
      {(hasPython ? ([...PASSES, "python"] as const) : PASSES).map((phase) => {
        const us = row?.[`${phase}_us`];
        return (
          <span key={phase} className={`gutter ${phase}`}>
            {typeof us === "number" && (
              <>
                <span className={us ? "" : "muted"}>{duration(us)}</span>
                <Bar parts={{ [phase]: us }} fullUs={fullUs} />
              </>
            )}
          </span>
        );
      })}
      {heldBytes !== undefined && <span className="gutter held">{heldBytes > 0 && bytes(heldBytes)}</span>}
      {isSelectable ? (
        <button className="lineno" aria-label={`Line ${number}`} aria-pressed={isSelected}>
          {number}
        </button>
      ) : (
        <span className="lineno">{number}</span>
      )}
      <code>
        <Tokens tokens={tokens} />
      </code>
    </div>
  );
});
