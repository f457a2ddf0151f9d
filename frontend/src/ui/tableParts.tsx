// What the long tables share: sortable headings, and a body that draws only the rows in view.
import { useVirtualizer } from "@tanstack/react-virtual";
import { memo, type ReactNode, useLayoutEffect } from "react";

const ROW_HEIGHT_PX = 30;

export interface Sorting {
  /** A column's id, with "-" before it for largest first. */
  sort: string;
  onSort: (sort: string) => void;
}

interface HeadingProps extends Sorting {
  id: string;
  isText: boolean;
  title?: string;
  width?: number | string;
  children: string;
}

export function SortHeading({ id, isText, title, width, sort, onSort, children }: HeadingProps) {
  const order = sort === id ? "ascending" : sort === `-${id}` ? "descending" : undefined;
  const descend = order ? order === "ascending" : !isText;
  return (
    <th className={isText ? "" : "number"} aria-sort={order} title={title} style={{ width }}>
      <button onClick={() => onSort(`${descend ? "-" : ""}${id}`)}>{children}</button>
    </th>
  );
}

interface BodyProps {
  scroller: HTMLElement | null;
  count: number;
  columns: number;
  query: string;
  sort: string;
  children: (index: number) => ReactNode;
}

/** Scrolling then draws only the rows that come into view. */
const Row = memo(function Row({ index, draw }: { index: number; draw: BodyProps["children"] }) {
  return draw(index);
});

export function VirtualBody({ scroller, count, columns, query, sort, children }: BodyProps) {
  useLayoutEffect(() => void scroller?.scrollTo({ top: 0 }), [scroller, query, sort]);
  const virtual = useVirtualizer({
    count,
    getScrollElement: () => scroller,
    estimateSize: () => ROW_HEIGHT_PX,
    overscan: 10,
  });
  const drawn = virtual.getVirtualItems();
  return (
    <tbody>
      <tr aria-hidden style={{ height: drawn[0]?.start ?? 0 }} />
      {drawn.map(({ index }) => (
        <Row key={index} index={index} draw={children} />
      ))}
      <tr aria-hidden style={{ height: virtual.getTotalSize() - (drawn.at(-1)?.end ?? 0) }} />
      {!count && (
        <tr>
          <td className="muted" colSpan={columns}>
            Nothing matches “{query}”.
          </td>
        </tr>
      )}
    </tbody>
  );
}
