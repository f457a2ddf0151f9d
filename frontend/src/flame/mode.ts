import type { Schemas } from "../api/schemas";

export type Mode = "module" | "stack";

/** Return the grouping that a link asks for, or else the one that the run has more to show in. */
export function flameMode({ flame, modules }: Schemas["Report"], by: string | undefined): Mode {
  if (by === "module" || by === "stack") return by;
  return modules.length || flame?.stacks.length === 0 ? "module" : "stack";
}
