import type { ReactNode } from "react";
import { UNKNOWN } from "../ui/format";

export interface Column<T> {
  /** Names the column in a sort order, and so in URLs. */
  id: string;
  heading: string;
  /** The value to sort by. A text column's value is also searched, and is its cell's tooltip. */
  value: (row: T) => string | number | null;
  /** Replaces `value` for sorting. */
  sortKey?: (row: T) => string;
  /** The cell's content. It defaults to `value`. */
  show?: (row: T) => ReactNode;
  /** A text column is aligned left, and its first click sorts ascending. Other columns hold numbers. */
  isText?: boolean;
  isSortable?: boolean;
  /** The main figure stays in sight, as the names do, where the table scrolls sideways. */
  isMain?: boolean;
  /** The heading's tooltip. */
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
