import { duration } from "../ui/format";
import { Place, type SourceLocation } from "../ui/Place";
import { breakdown, changeClass, type Comparison, signed, significantFirst } from "./format";

const MAX_BARS = 7;
const COLOURS = { slower: "bad", faster: "good", muted: "other" };

interface Step {
  name: string;
  place?: SourceLocation;
  fromUs: number;
  toUs: number;
  /** It is unset for the whole step of a run. */
  change?: keyof typeof COLOURS;
}

function stepsOf(comparison: Comparison): Step[] {
  const [baseUs, newUs] = [comparison.base.profiled_us, comparison.new.profiled_us];
  const largest = breakdown(comparison)
    .filter(({ delta_us }) => delta_us)
    .sort(significantFirst)
    .slice(0, MAX_BARS);
  const steps: Step[] = [{ name: "Base", fromUs: 0, toUs: baseUs }];
  for (const row of largest) {
    const fromUs = steps.at(-1)!.toUs;
    steps.push({ name: row.name, place: row.place, fromUs, toUs: fromUs + row.delta_us, change: changeClass(row) });
  }
  steps.push({ name: "All else", fromUs: steps.at(-1)!.toUs, toUs: newUs, change: "muted" });
  return [...steps, { name: "New", fromUs: 0, toUs: newUs }];
}

/** Show the way from the base's profiled step to the new one, with a bar for each of the largest changes. */
export function Waterfall({ comparison }: { comparison: Comparison }) {
  const steps = stepsOf(comparison);
  const ends = steps.flatMap(({ fromUs, toUs }) => [fromUs, toUs]);
  const [leastUs, mostUs] = [Math.min(...ends), Math.max(...ends)];
  const percent = (us: number) => `${(100 * us) / (mostUs - leastUs)}%`;
  return (
    <table className="timings waterfall" aria-label="Waterfall">
      <tbody>
        {steps.map(({ name, place, fromUs, toUs, change }, index) => (
          <tr key={index} className={change ? undefined : "strong"}>
            <td title={name}>
              {place ? (
                <code>
                  <Place place={place} />
                </code>
              ) : (
                name
              )}
            </td>
            <td className={`number ${change ?? ""}`}>{change ? signed(toUs - fromUs) : duration(toUs)}</td>
            <td>
              <span className="bar" aria-hidden>
                <i
                  style={{
                    marginLeft: percent(Math.min(fromUs, toUs) - leastUs),
                    width: percent(Math.abs(toUs - fromUs)),
                    background: `var(--${change ? COLOURS[change] : "compute"})`,
                  }}
                />
              </span>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
