import { max, sum } from "d3-array";
import { type CSSProperties, type ReactNode, useMemo, useState } from "react";
import { type Runs, ShowInTimeline } from "../timeline/ShowInTimeline";
import { Bar } from "../ui/phases";
import type { Column } from "./columns";
import { searchRows, sortRows, type VisibleRow, visibleRows } from "./rowModel";
import { VirtualBody } from "./VirtualBody";

const INDENT_PX = 18;

const classOf = (isText = false, isMain = false) => (isText ? "" : isMain ? "number main" : "number");

export interface Sorting {
  /** A column's id, after a "-" for descending order. */
  sort: string;
  onSort: (sort: string) => void;
}

export interface Nesting<T> {
  childrenOf: (row: T) => T[] | undefined;
  /** Names the row in the accessible label of its expand button. */
  nameOf: (row: T) => string;
  startsExpanded: boolean;
}

interface Props<T> extends Partial<Sorting> {
  label: string;
  rows: T[];
  columns: Column<T>[];
  query?: string;
  nesting?: Nesting<T>;
  /** Adds a stacked bar to each row. It returns the sizes of the bar's parts, keyed by colour name. */
  bar?: (row: T) => Record<string, number>;
  isBarNarrow?: boolean;
  /** Adds a link to the timeline to each row. It returns the search that finds the row there. */
  find?: (row: T) => string | null | undefined;
  /** The runs that a row's link opens, for a table outside a run's page. */
  findIn?: (row: T) => Runs;
  footer?: ReactNode;
  /** The class of the scrolling box around the table. */
  className?: string;
}

/**
 * A sortable, searchable table that stays fast with 50,000 rows, which may be nested. Without `sort` and `onSort` it
 * keeps the sort order in its own state, and starts with the order of `rows`. Short static lists use a plain <table>.
 */
export function Table<T>(props: Props<T>) {
  const [ownSort, setOwnSort] = useState("");
  const { label, rows, columns, nesting, bar, find, findIn, footer } = props;
  const { query = "", sort = ownSort, onSort = setOwnSort } = props;
  const { className = "panel scroll", isBarNarrow = columns.length > 5 } = props;
  const [scroller, setScroller] = useState<HTMLElement | null>(null);
  const [visible, toggle] = useVisibleRows(rows, columns, sort, query, nesting);
  const fullBar = useMemo(() => (bar && max(rows, (row) => sum(Object.values(bar(row))))) ?? 0, [rows, bar]);

  const renderRow = (index: number) => {
    const item = visible[index]!;
    const { row } = item.node;
    return (
      <tr>
        {columns.map(({ id, value, show = value, isText, isMain }, position) => (
          <td
            key={id}
            className={classOf(isText, isMain)}
            title={isText ? String(value(row) ?? "") : undefined}
            style={nesting && position === 0 ? { paddingLeft: 6 + item.depth * INDENT_PX } : undefined}
          >
            {nesting && position === 0 && <Expander item={item} name={nesting.nameOf(row)} onToggle={toggle} />}
            {show(row)}
          </td>
        ))}
        {bar && (
          <td className="bars">
            <Bar parts={bar(row)} fullUs={fullBar} />
          </td>
        )}
        {find && (
          <td className="jump">
            <ShowInTimeline q={find(row)} runs={findIn?.(row)} />
          </td>
        )}
      </tr>
    );
  };
  return (
    <div ref={setScroller} className={className}>
      <table className="timings sized" aria-label={label} style={leastWidth(columns)}>
        <thead>
          <tr>
            {columns.map((column) => (
              <Heading key={column.id} column={column} sort={sort} onSort={onSort} />
            ))}
            {bar && <td className={isBarNarrow ? "bars narrow" : "bars"} />}
            {find && <td className="jump" />}
          </tr>
        </thead>
        <VirtualBody
          scroller={scroller}
          count={visible.length}
          columns={columns.length + (bar ? 1 : 0) + (find ? 1 : 0)}
          query={query}
          sort={sort}
        >
          {renderRow}
        </VirtualBody>
        {footer}
      </table>
    </div>
  );
}

/** Count what the columns need, from which tables.css sets the width at which the table starts to scroll sideways. */
function leastWidth<T>(columns: Column<T>[]): CSSProperties {
  const unsized = columns.filter(({ width }) => typeof width !== "number");
  return {
    "--sized-columns": `${sum(columns, ({ width }) => (typeof width === "number" ? width : 0))}px`,
    "--text-columns": unsized.filter(({ isText }) => isText).length,
    "--number-columns": unsized.filter(({ isText }) => !isText).length,
  } as CSSProperties;
}

/** Return the rows to show, and a function that expands or collapses one. A new search resets what is expanded. */
function useVisibleRows<T>(rows: T[], columns: Column<T>[], sort: string, query: string, nesting?: Nesting<T>) {
  const [toggled, setToggled] = useState({ query, expanded: new Map<T, boolean>() });
  if (toggled.query !== query) setToggled({ query, expanded: new Map() });
  const { childrenOf, startsExpanded = false } = nesting ?? {};
  const sorted = useMemo(() => sortRows(rows, columns, sort, childrenOf), [rows, columns, sort, childrenOf]);
  const found = useMemo(() => searchRows(sorted, columns, query), [sorted, columns, query]);
  const visible = useMemo(
    () => visibleRows(found, (node) => toggled.expanded.get(node.row) ?? node.leadsToMatch ?? startsExpanded),
    [found, toggled, startsExpanded],
  );
  const toggle = ({ node, isExpanded }: VisibleRow<T>) =>
    setToggled({ query, expanded: new Map(toggled.expanded).set(node.row, !isExpanded) });
  return [visible, toggle] as const;
}

function Heading<T>({ column, sort, onSort }: Sorting & { column: Column<T> }) {
  const { id, heading, isText, isMain, isSortable = true, title, width } = column;
  const order = sort === id ? "ascending" : sort === `-${id}` ? "descending" : undefined;
  const descends = order ? order === "ascending" : !isText;
  return (
    <th className={classOf(isText, isMain)} aria-sort={order} title={title} style={{ width }}>
      {isSortable ? <button onClick={() => onSort(`${descends ? "-" : ""}${id}`)}>{heading}</button> : heading}
    </th>
  );
}

interface ExpanderProps<T> {
  item: VisibleRow<T>;
  name: string;
  onToggle: (item: VisibleRow<T>) => void;
}

function Expander<T>({ item, name, onToggle }: ExpanderProps<T>) {
  if (!item.node.children.length) return <span className="twist" />;
  return (
    <button
      className="twist"
      aria-label={`Rows inside ${name}`}
      aria-expanded={item.isExpanded}
      onClick={() => onToggle(item)}
    />
  );
}
