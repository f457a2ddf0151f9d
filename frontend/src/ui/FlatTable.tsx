import { type ReactNode, useMemo, useState } from "react";
import { type Runs, ShowInTimeline } from "../timeline/ShowInTimeline";
import { UNKNOWN } from "./format";
import { Bar } from "./phases";
import { SortHeading, type Sorting, VirtualBody } from "./tableParts";

export interface Column<T> {
  id: string;
  heading: string;
  /** What it sorts by. Text columns are also searched. */
  value: (row: T) => string | number | null;
  show?: (row: T) => ReactNode;
  isText?: boolean;
  title?: string;
  width?: number | string;
}

export function textColumn<T>(
  id: string,
  heading: string,
  value: (row: T) => string | null,
  more?: Partial<Column<T>>,
) {
  return { id, heading, value, isText: true, show: (row: T) => <code>{value(row)}</code>, ...more };
}

export function numberColumn<T>(
  id: string,
  heading: string,
  value: (row: T) => number | null,
  format: (value: number) => string,
  more?: Partial<Column<T>>,
): Column<T> {
  const show = (row: T) => {
    const number = value(row);
    return number ? format(number) : <span className="muted">{number === null ? UNKNOWN : format(0)}</span>;
  };
  return { id, heading, value, show, ...more };
}

interface Props<T> extends Partial<Sorting> {
  label: string;
  rows: T[];
  columns: Column<T>[];
  query?: string;
  /** A row's bar: its parts by the names of their colours. */
  bar?: (row: T) => Record<string, number>;
  /** The search that finds a row in the timeline. */
  find?: (row: T) => string | null;
  findIn?: (row: T) => Runs;
  className?: string;
}

/** Without `onSort` it keeps the order itself, starting from that of `rows`. */
export function FlatTable<T>({
  label,
  rows,
  columns,
  query = "",
  bar,
  find,
  findIn,
  className = "panel scroll",
  ...given
}: Props<T>) {
  const [scroller, setScroller] = useState<HTMLElement | null>(null);
  const [ownSort, setOwnSort] = useState("");
  const { sort = ownSort, onSort = setOwnSort } = given;
  const order = useMemo(() => sortedPlaces(rows, columns, sort), [rows, columns, sort]);
  const isSearched = query !== "";
  const texts = useMemo(() => (isSearched ? searchedTexts(rows, columns) : []), [rows, columns, isSearched]);
  const shown = useMemo(() => {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    return order.filter((place) => words.every((word) => texts[place]!.includes(word))).map((place) => rows[place]!);
  }, [rows, order, texts, query]);
  const sum = (row: T) => Object.values(bar?.(row) ?? {}).reduce((total, part) => total + part, 0);
  const full = bar ? rows.reduce((most, row) => Math.max(most, sum(row)), 0) : 0;
  return (
    <div ref={setScroller} className={className}>
      <table className="timings" aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ id, heading, isText = false, title, width }) => (
              <SortHeading key={id} {...{ id, isText, title, width, sort, onSort }}>
                {heading}
              </SortHeading>
            ))}
            {bar && <td className={columns.length > 5 ? "bars narrow" : "bars"} />}
            {find && <td className="jump" />}
          </tr>
        </thead>
        <VirtualBody
          scroller={scroller}
          count={shown.length}
          columns={columns.length + (bar ? 1 : 0) + (find ? 1 : 0)}
          query={query}
          sort={sort}
        >
          {(index) => (
            <tr>
              {columns.map(({ id, value, show = value, isText }) => (
                <td
                  key={id}
                  className={isText ? "" : "number"}
                  title={isText ? String(value(shown[index]!) ?? "") : undefined}
                >
                  {show(shown[index]!)}
                </td>
              ))}
              {bar && (
                <td>
                  <Bar parts={bar(shown[index]!)} fullUs={full} />
                </td>
              )}
              {find && (
                <td className="jump">
                  <ShowInTimeline q={find(shown[index]!)} runs={findIn?.(shown[index]!)} />
                </td>
              )}
            </tr>
          )}
        </VirtualBody>
      </table>
    </div>
  );
}

function searchedTexts<T>(rows: T[], columns: Column<T>[]): string[] {
  const texts = columns.filter(({ isText }) => isText);
  return rows.map((row) =>
    texts
      .map(({ value }) => value(row) ?? "")
      .join(" ")
      .toLowerCase(),
  );
}

function sortedPlaces<T>(rows: T[], columns: Column<T>[], sort: string): number[] {
  const places = rows.map((_, place) => place);
  const column = columns.find(({ id }) => id === sort.replace(/^-/, ""));
  if (!column) return places;
  const values = rows.map((row) => column.value(row));
  const sign = sort.startsWith("-") ? -1 : 1;
  return places.sort((one, other) => {
    const [a = null, b = null] = [values[one], values[other]];
    // The unknown come last in either order.
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (a < b ? -1 : a > b ? 1 : 0);
  });
}
