import { useLinkProps } from "@tanstack/react-router";
import type { ReactNode } from "react";
import { isTable } from "./rows";
import { useWithinRun } from "./RunContext";
import type { ViewName } from "./views";

interface Props {
  view: ViewName;
  /** The flame graph's grouping. */
  by?: string;
  /** Marks the link as the chosen one of several. A place is current in all its views, so the router cannot tell. */
  isCurrent?: boolean;
  children: ReactNode;
}

/** Link to a view of this run and rank. */
export function ViewLink({ view, by, isCurrent, children }: Props) {
  const { params, search } = useWithinRun();
  const to = isTable(view) ? "/runs/$runId/$table" : view ? (`/runs/$runId/${view}` as const) : "/runs/$runId";
  const link = useLinkProps({ to, params: { ...params, table: view }, search: { ...search, by } });
  return (
    <a {...link} className={isCurrent ? "current" : undefined} aria-current={isCurrent ? "page" : undefined}>
      {children}
    </a>
  );
}
