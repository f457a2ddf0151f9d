import type { ReactNode } from "react";
import { UNKNOWN } from "./format";

export function Facts({ facts }: { facts: [name: string, value: ReactNode][] }) {
  return (
    <dl className="facts">
      {facts.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value ?? <span className="muted">{UNKNOWN}</span>}</dd>
        </div>
      ))}
    </dl>
  );
}
