import { Link } from "@tanstack/react-router";
import type { Schemas } from "../api/schemas";
import { ProjectLink } from "../history/links";
import { TrendAndChange, useTrends } from "../history/trend";
import { dateTime, duration, ratio, UNKNOWN } from "../ui/format";
import { Sentence } from "../ui/Panel";
import { Role } from "../ui/phases";
import { ErrorNotice, Progress, Status } from "../ui/states";
import { RunVerdict } from "./RunVerdict";
import { Tags } from "./Tags";
import type { Ticks } from "./ticks";

type Run = Schemas["Run"];

export function RunsTable({ runs, total, ticks }: { runs: Run[]; total?: number; ticks: Ticks }) {
  const timed = runs.filter((run) => run.step_us !== null);
  const trends = useTrends(
    timed.map(({ id }) => id),
    `${total} ${timed.map(({ edition }) => edition).join()}`,
  );
  return (
    <>
      <ErrorNotice error={trends.error} />
      <div className="panel scroll">
        <table className="list runs">
          <thead>
            <tr>
              <td className="tick" />
              <th>Run</th>
              <th>Verdict</th>
              <th className="number" title="The median step with no profiler, or else the median profiled step">
                Step
              </th>
              <th title="Against the undisturbed run before it, with the same name, hardware and branch">Change</th>
              <th className="from-1200">Costliest backward</th>
              <th className="from-1600">Hardware</th>
              <th className="from-900">Added</th>
            </tr>
          </thead>
          <tbody>
            {runs.map((run) => (
              <tr key={run.id} className={ticks.ids.includes(run.id) ? "is-ticked" : undefined}>
                <td className="tick">
                  <input
                    type="checkbox"
                    aria-label={`Compare ${run.name}`}
                    disabled={run.status !== "ready" || (ticks.isFull && !ticks.ids.includes(run.id))}
                    checked={ticks.ids.includes(run.id)}
                    onChange={() => ticks.toggle(run.id)}
                  />
                </td>
                <NameCell run={run} />
                {run.has_report && run.status !== "failed" && !run.is_stalled ? (
                  <Figures run={run} trend={trends.data?.get(run.id)} />
                ) : (
                  <Unread run={run} />
                )}
                <td className="from-1600 prose muted">{run.hardware ?? UNKNOWN}</td>
                <td className="from-900 muted" title={run.created_at}>
                  {dateTime(run.created_at)}
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </>
  );
}

function NameCell({ run }: { run: Run }) {
  return (
    <td className="title">
      <Link to="/runs/$runId" params={{ runId: run.id }} className="strong">
        {run.name}
      </Link>
      <Role role={run.is_baseline ? "baseline" : null} />
      <Tags tags={run.tags} />
      <small className="about-run">
        <ProjectLink name={run.project} />
        {run.git_branch && (
          <Link
            to="/"
            search={(now) => ({ ...now, branch: run.git_branch!, page: undefined })}
            title="Only this branch"
          >
            {run.git_branch}
          </Link>
        )}
        {run.git_commit && <span title={run.git_commit}>{run.git_commit.slice(0, 8)}</span>}
        {run.hardware && (
          <span className="below-1600 clip" title={run.hardware}>
            {run.hardware}
          </span>
        )}
        <span className="below-900">{dateTime(run.created_at)}</span>
      </small>
    </td>
  );
}

/** Drop a path's folders, which say little and take much room. */
const withoutFolders = (place: string) => place.replace(/^.*\/(?=[^/]+:\d+$)/, "");

function Figures({ run, trend }: { run: Run; trend: Schemas["Trend"] | undefined }) {
  const stepUs = run.unprofiled_step_us ?? run.step_us;
  return (
    <>
      <td className="prose">
        <RunVerdict {...run} />
      </td>
      <td className="number">
        {stepUs === null ? <span className="muted">{UNKNOWN}</span> : <b>{duration(stepUs)}</b>}
        {stepUs !== null && run.unprofiled_step_us === null && <small>profiled</small>}
      </td>
      <td>
        <TrendAndChange trend={trend} branch={run.git_branch} disturbance={run.disturbance} />
      </td>
      <td className="from-1200 hot-line" title={run.costliest ?? undefined}>
        {run.costliest ? <code>{withoutFolders(run.costliest)}</code> : <span className="muted">{UNKNOWN}</span>}
        {run.gradient_ratio !== null && <small>backward {ratio(run.gradient_ratio)} forward</small>}
      </td>
    </>
  );
}

function Unread({ run }: { run: Run }) {
  return (
    <>
      <td colSpan={3} className="prose" title={run.waiting ?? run.error ?? undefined}>
        <Status status={run.is_stalled ? "stalled" : run.status} />
        <small className="two-lines">
          {run.progress === null || run.is_stalled ? (
            <Sentence>{run.waiting ?? run.error ?? ""}</Sentence>
          ) : (
            <Progress label="Read" share={run.progress} />
          )}
        </small>
      </td>
      <td className="from-1200" />
    </>
  );
}
