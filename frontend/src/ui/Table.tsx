import type { ReactNode } from "react";

/** A plain table in a panel. A column with no heading holds each row's buttons. */
export function Table({ columns, children }: { columns: string[]; children: ReactNode }) {
  return (
    <div className="panel scroll">
      <table>
        <thead>
          <tr>{columns.map((column) => (column ? <th key={column}>{column}</th> : <td key="" />))}</tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}
