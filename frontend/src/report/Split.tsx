import type { ReactNode } from "react";
import { duration, share } from "../ui/format";
import { Bar, Swatch } from "../ui/phases";
import { useRun } from "./RunContext";

const LEAST_NAMED_SHARE = 0.01;

export interface SplitPart {
  name: string;
  us: number;
  /** The name of its colour, if that is not its own name. */
  colour?: string;
  meaning?: string;
}

/** One way to divide the step, as a stacked bar over the names of its larger parts. `children` link to the details. */
export function Split({ title, parts, children }: { title: string; parts: SplitPart[]; children?: ReactNode }) {
  const stepUs = useRun().report.steps.mean_us;
  return (
    <section className="split" aria-label={title}>
      <header>
        <h3>{title}</h3>
        {children}
      </header>
      <Bar parts={Object.fromEntries(parts.map(({ name, colour = name, us }) => [colour, us]))} fullUs={stepUs} />
      <p>
        {parts
          .filter(({ us }) => us >= LEAST_NAMED_SHARE * stepUs)
          .map(({ name, colour = name, meaning, us }) => (
            <span key={name} title={meaning}>
              <Swatch phase={colour} />
              {name} {duration(us)} <span className="muted">{share(us, stepUs)}</span>
            </span>
          ))}
      </p>
    </section>
  );
}
