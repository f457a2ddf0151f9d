import { ShowInTimeline } from "../timeline/ShowInTimeline";
import { duration, share } from "../ui/format";
import { Bar, Role } from "../ui/phases";
import { NameAndPlace } from "../ui/Place";
import { BETWEEN_OPS } from "./captions";
import { ClockNote } from "./ClockNote";
import { CalledFrom, LineLink } from "./LineLink";
import { hasPython } from "./python";
import { tableOf } from "./rows";
import { useRun } from "./RunContext";
import { barOf, shareText, totalUs } from "./timing";
import { ViewLink } from "./ViewLink";

const TOP_ROWS = 5;
const LARGE_SHARE = 0.15;

export function Costliest() {
  const { report, shortened } = useRun();
  const name = report.lines.length ? "lines" : report.sampling && report.functions.length ? "functions" : "ops";
  const table = tableOf(name, report);
  const rows = table.rows(report).slice(0, TOP_ROWS);
  if (!rows[0]) return null;
  // What is left of the time between ops is known only from all the rows.
  const isKnown = (rest: string) =>
    !(shortened.includes(name) && hasPython(rows) && rest.startsWith(BETWEEN_OPS[report.clock]));
  const large = table
    .rest(report)
    .filter(({ name }) => isKnown(name))
    .filter(({ us }) => Math.abs(us) >= LARGE_SHARE * report.steps.mean_us);
  const fullUs = Math.max(totalUs(rows[0]), ...large.map(({ us }) => us));
  const noun = table.title.toLowerCase();
  const times = ["Forward", "Backward", ...(hasPython(rows) ? ["Python"] : [])];
  return (
    <section className={`panel costliest${report.sampling ? " sampled" : ""}`} aria-label={`Costliest ${noun}`}>
      <header className="toolbar">
        <h2>Costliest {noun}</h2>
        <ClockNote />
        <ViewLink view={name}>All {noun} and the rest of the step</ViewLink>
      </header>
      <table className="timings">
        <thead>
          <tr>
            <th>{table.nameHeading}</th>
            {times.map((heading) => (
              <th key={heading} className="number minor">
                {heading}
              </th>
            ))}
            <th className="number">Of step</th>
            <td className="bars" />
            <td className="jump" />
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={row.name}>
              <td title={row.detail ?? row.name}>
                {row.definedAt ? (
                  <NameAndPlace name={row.name} place={row.definedAt} />
                ) : (
                  <code>{row.place ? <LineLink place={row.place} /> : row.name}</code>
                )}
                <Role role={row.role} />
                <CalledFrom place={row.calledFrom} />
                <code className="aside">{row.detail}</code>
              </td>
              <td className="number minor">{duration(row.forward_us)}</td>
              <td className="number minor">{duration(row.backward_us)}</td>
              {hasPython(rows) && <td className="number minor">{duration(row.python_us)}</td>}
              <td className="number">{shareText(row, report.steps.mean_us)}</td>
              <td className="bars">
                <Bar parts={barOf(row)} fullUs={fullUs} />
              </td>
              <td className="jump">
                <ShowInTimeline q={row.find} />
              </td>
            </tr>
          ))}
        </tbody>
        <tfoot>
          {large.map(({ name, us }) => (
            <tr key={name}>
              <td colSpan={times.length + 1} title={name}>
                {name}: {duration(us)}
              </td>
              <td className="number">{share(us, report.steps.mean_us)}</td>
              <td className="bars">
                <Bar parts={{ other: us }} fullUs={fullUs} />
              </td>
              <td />
            </tr>
          ))}
        </tfoot>
      </table>
    </section>
  );
}
