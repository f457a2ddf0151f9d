import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { projectQuery, runsQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { percent } from "../compare/format";
import { BisectButton } from "../jobs/BisectButton";
import { RunVerdict } from "../runs/RunVerdict";
import { usePermissions } from "../shell/permissions";
import { count, counted, duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { ErrorNotice, Loaded, Title } from "../ui/states";
import { CompareLink, RunLink, SeriesLink } from "./links";
import { LiveJobs } from "./LiveJobs";
import { TrendAndChange, useTrends } from "./trend";

type Project = Schemas["ProjectHistory"];

const route = getRouteApi("/project");

export function ProjectPage() {
  const { name = "default" } = route.useSearch();
  return <FrontPage key={name} asked={name} />;
}

function FrontPage({ asked }: { asked: string }) {
  // The history is costly, so it is fetched again only when the number of finished runs changes.
  const runs = useQuery(runsQuery({ project: asked, status: "ready", limit: 1 }));
  const query = useQuery({ ...projectQuery(asked, runs.data?.total), enabled: !runs.isPending });
  const name = query.data?.name ?? asked;
  return (
    <>
      <Title>{name}</Title>
      <div className="toolbar">
        <h1 className="page-name grow">{name}</h1>
        <Link to="/" search={{ project: name }} className="button">
          All its runs
        </Link>
        {usePermissions().may("manage", name) && (
          <Link to="/settings" search={{ view: "projects", project: name }} className="button">
            Manage
          </Link>
        )}
      </div>
      <Loaded query={query}>
        {(project) => (
          <>
            <p className="lead-in">{summaryOf(project)}</p>
            <Panel
              title="Open regressions"
              aside="One closes when the step time recovers, or one of its slow runs is pinned as the baseline"
            >
              {project.regressions.length ? <Regressions project={project} /> : <p className="padded muted">None.</p>}
            </Panel>
            <LiveJobs project={project.name} />
            <Panel
              title="Series"
              aside={
                project.series_count > project.series.length
                  ? `The ${project.series.length} latest of ${count(project.series_count)}`
                  : "Runs with one name on one kind of hardware"
              }
            >
              {project.series.length ? (
                <AllSeries project={project} />
              ) : (
                <p className="padded muted">Upload a run or submit a job to start one.</p>
              )}
            </Panel>
          </>
        )}
      </Loaded>
    </>
  );
}

function summaryOf({ regressions, series }: Project): string {
  if (!series.length) return "This project has no timed runs yet.";
  const slower = new Set(regressions.map(({ name, hardware }) => JSON.stringify([name, hardware]))).size;
  const withFindings = series.filter(({ verdict }) => verdict === "findings").length;
  const first = slower
    ? `${slower} of ${count(series.length)} series ${slower > 1 ? "have" : "has"} become slower.`
    : "No regression has been found.";
  return withFindings ? `${first} The latest run of ${withFindings} series has something worth changing.` : first;
}

function SeriesCell(props: { project: string; name: string; hardware: string | null; more?: (string | null)[] }) {
  const { more = [], ...series } = props;
  return (
    <td className="title">
      <SeriesLink {...series} className="strong">
        {series.name}
      </SeriesLink>
      <small>{[series.hardware ?? "unknown hardware", ...more].filter(Boolean).join(" · ")}</small>
    </td>
  );
}

function Regressions({ project }: { project: Project }) {
  return (
    <table className="list" aria-label="Open regressions">
      <thead>
        <tr>
          <th>Series</th>
          <th>Step now</th>
          <th>Against</th>
          <th>Slow since</th>
          <td />
        </tr>
      </thead>
      <tbody>
        {project.regressions.map(({ name, hardware, cause, base, last_good, new: next, ratio }) => (
          <tr key={next.run_id}>
            <SeriesCell project={project.name} name={name} hardware={hardware} />
            <td>
              <span className="pill slower">{percent(ratio)}</span>
            </td>
            <td data-label="against">
              <RunLink point={base} /> {cause === "baseline" && <small>the baseline</small>}
            </td>
            <td data-label="slow since">
              <RunLink point={next} />
            </td>
            <td className="actions">
              <CompareLink base={last_good} next={next} />{" "}
              <BisectButton project={project.name} goodRunId={last_good.run_id} badRunId={next.run_id} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function AllSeries({ project }: { project: Project }) {
  const trends = useTrends(
    project.series.map(({ latest }) => latest.run_id),
    project.series.map(({ runs }) => runs).join(),
  );
  return (
    <>
      <ErrorNotice error={trends.error} />
      <table className="list" aria-label="Series">
        <thead>
          <tr>
            <th>Series</th>
            <th>Latest verdict</th>
            <th className="number">Latest step</th>
            <th>Change</th>
            <th className="from-900">Latest run</th>
          </tr>
        </thead>
        <tbody>
          {project.series.map(({ name, hardware, branch, runs, latest, baseline, ...diagnosis }) => (
            <tr key={latest.run_id}>
              <SeriesCell
                project={project.name}
                name={name}
                hardware={hardware}
                more={[branch, counted(runs, "run")]}
              />
              <td className="prose">
                <Link to="/runs/$runId" params={{ runId: latest.run_id }} className="plain">
                  <RunVerdict {...diagnosis} />
                </Link>
              </td>
              <td className="number">
                <b>{duration(latest.value)}</b>
                {baseline && <small>baseline {duration(baseline.value)}</small>}
              </td>
              <td>
                <TrendAndChange
                  trend={trends.data?.get(latest.run_id)}
                  branch={branch}
                  disturbance={latest.disturbance}
                />
              </td>
              <td className="from-900">
                <RunLink point={latest} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}
