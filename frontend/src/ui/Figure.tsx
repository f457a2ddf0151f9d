import type { ReactNode } from "react";
import { UNKNOWN } from "./format";

interface Props {
  label: string;
  value: ReactNode;
  aside?: string;
  children: ReactNode;
}

export function Figure({ label, value, aside, children }: Props) {
  return (
    <section className="panel padded figure" aria-label={label}>
      <h2>{label}</h2>
      <p className={value === UNKNOWN ? "value muted" : "value"}>
        {value}
        {aside && <small className="muted aside">{aside}</small>}
      </p>
      <p className="muted">{children}</p>
    </section>
  );
}
