import { type Mutation, useQueryClient } from "@tanstack/react-query";
import { type ReactNode, useRef } from "react";

interface Props {
  className: string;
  onSubmit: (form: FormData) => void;
  children: ReactNode;
}

/**
 * Unlike a React form with an `action`, this keeps its input when the server rejects it. It is not submitted again
 * while a mutation that `onSubmit` started is pending, nor by the second half of a double click.
 */
export function Form({ className, onSubmit, children }: Props) {
  const mutations = useQueryClient().getMutationCache();
  const started = useRef<Mutation[]>([]);
  return (
    <form
      className={className}
      onClickCapture={(event) => {
        const button = (event.target as Element).closest("button");
        if (event.detail > 1 && button?.type === "submit") event.preventDefault();
      }}
      onInvalidCapture={({ target }) => reveal(target as Element)}
      onSubmit={(event) => {
        event.preventDefault();
        if (started.current.some(({ state }) => state.status === "pending")) return;
        const earlier = new Set(mutations.getAll());
        onSubmit(new FormData(event.currentTarget, event.nativeEvent.submitter));
        started.current = mutations.getAll().filter((one) => !earlier.has(one));
      }}
    >
      {children}
    </form>
  );
}

/** Open the sections around a field. The browser says nothing about an invalid field that it cannot show. */
function reveal(field: Element | null): void {
  const section = field?.closest("details");
  if (!section) return;
  section.open = true;
  reveal(section.parentElement);
}
