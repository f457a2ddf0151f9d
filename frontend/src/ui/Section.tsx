import { type ReactNode, useState } from "react";

/** A part of a form that can be folded. `startsOpen` counts only once, so it never closes on someone who is typing. */
export function Section({ title, startsOpen, children }: { title: string; startsOpen?: boolean; children: ReactNode }) {
  const [open] = useState(startsOpen);
  return (
    <details open={open}>
      <summary>{title}</summary>
      {children}
    </details>
  );
}
