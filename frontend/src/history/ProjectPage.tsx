import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { projectQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { percent } from "../compare/format";
import { BisectButton } from "../jobs/BisectButton";
import { count, duration, UNKNOWN } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Loaded, Title } from "../ui/states";
import { CompareLink, RunLink, SeriesLink } from "./links";

const route = getRouteApi("/project");

export function ProjectPage() {
  const { name = "default" } = route.useSearch();
  return (
    <>
      <Title>{name}</Title>
      <div className="toolbar">
        <h1 className="clip grow">{name}</h1>
        <Link to="/" search={{ project: name }} className="button">
          All its runs
        </Link>
      </div>
      <Loaded query={useQuery(projectQuery(name))}>
        {(project) => (
          <>
            <Panel
              title="Open regressions"
              aside="One closes when the step time recovers, or one of its slow runs is pinned as the baseline"
            >
              {project.regressions.length ? <Regressions project={project} /> : <p className="padded muted">None.</p>}
            </Panel>
            <Panel
              title="Series"
              aside={
                project.series_count > project.series.length
                  ? `The ${project.series.length} latest of ${count(project.series_count)}`
                  : "Runs with one name on one kind of hardware"
              }
            >
              <AllSeries project={project} />
            </Panel>
          </>
        )}
      </Loaded>
    </>
  );
}

function SeriesCells({ project, name, hardware }: { project: string; name: string; hardware: string | null }) {
  return (
    <>
      <td className="named">
        <SeriesLink {...{ project, name, hardware }} className="strong">
          {name}
        </SeriesLink>
      </td>
      <td className="clip muted">{hardware ?? UNKNOWN}</td>
    </>
  );
}

function Regressions({ project }: { project: Schemas["ProjectHistory"] }) {
  return (
    <table aria-label="Open regressions">
      <thead>
        <tr>
          <th>Series</th>
          <th>Hardware</th>
          <th className="number">Step now</th>
          <th>Against</th>
          <th>Slow since</th>
          <td />
        </tr>
      </thead>
      <tbody>
        {project.regressions.map(({ name, hardware, cause, base, last_good, new: next, ratio }) => (
          <tr key={next.run_id}>
            <SeriesCells project={project.name} name={name} hardware={hardware} />
            <td className="number strong slower">{percent(ratio)}</td>
            <td>
              <RunLink point={base} /> <span className="muted">{cause === "baseline" && "the baseline"}</span>
            </td>
            <td>
              <RunLink point={next} />
            </td>
            <td className="number">
              <CompareLink base={last_good} next={next} />{" "}
              <BisectButton project={project.name} goodRunId={last_good.run_id} badRunId={next.run_id} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function AllSeries({ project }: { project: Schemas["ProjectHistory"] }) {
  return (
    <table aria-label="Series">
      <thead>
        <tr>
          <th>Series</th>
          <th>Hardware</th>
          <th className="number">Runs</th>
          <th className="number">Latest step</th>
          <th className="number">Baseline</th>
          <th>Recent steps</th>
          <th>Latest run</th>
        </tr>
      </thead>
      <tbody>
        {project.series.map(({ name, hardware, runs, latest, recent_us, baseline }) => (
          <tr key={latest.run_id}>
            <SeriesCells project={project.name} name={name} hardware={hardware} />
            <td className="number">{count(runs)}</td>
            <td className="number" title={latest.disturbance ?? undefined}>
              {latest.disturbance && <span className="muted">disturbed </span>}
              {duration(latest.value)}
            </td>
            <td className="number">{baseline ? duration(baseline.value) : <span className="muted">none</span>}</td>
            <td>{recent_us.length > 1 && <Sparkline values={recent_us} />}</td>
            <td>
              <RunLink point={latest} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Draw a small trend line. Its vertical range is at least a fifth of the largest value, so that noise looks flat. */
function Sparkline({ values }: { values: number[] }) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(high - low, high / 5);
  const points = values.map(
    (value, at) => `${(140 * at) / (values.length - 1)},${12 - (20 * (value - (low + high) / 2)) / span}`,
  );
  return (
    <svg width={140} height={24} className="sparkline" aria-hidden>
      <polyline points={points.join(" ")} />
    </svg>
  );
}
