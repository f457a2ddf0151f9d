import { Fragment, type ReactNode } from "react";
import { UNKNOWN } from "./format";

export function Facts({ facts }: { facts: [name: string, value: ReactNode][] }) {
  return (
    <dl className="facts">
      {facts.map(([name, value]) => (
        <Fragment key={name}>
          <dt>{name}</dt>
          <dd>{value ?? <span className="muted">{UNKNOWN}</span>}</dd>
        </Fragment>
      ))}
    </dl>
  );
}
