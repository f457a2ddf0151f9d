import type { UseMutationResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Dialog } from "./Dialog";
import { ErrorNotice } from "./states";

interface Props {
  title: string;
  /** The text of the button that goes ahead. */
  action: string;
  change: Pick<UseMutationResult<unknown, Error, void>, "mutate" | "error" | "isPending">;
  onClose: () => void;
  children: ReactNode;
}

/** Ask before a change that is hard to undo. Cancel has the focus, so that Enter does no harm. */
export function Confirm({ title, action, change, onClose, children }: Props) {
  return (
    <Dialog
      title={title}
      onClose={onClose}
      onSubmit={() => change.mutate()}
      action={
        <button className="danger" disabled={change.isPending}>
          {action}
        </button>
      }
    >
      {children}
      <ErrorNotice error={change.error} />
    </Dialog>
  );
}
