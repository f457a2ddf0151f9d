import { useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { projectsQuery } from "../api/queries";
import { usePermissions } from "../shell/permissions";
import { counted, dateTime } from "../ui/format";
import { Empty, Loaded, Title } from "../ui/states";

export function ProjectsPage() {
  return (
    <>
      <Title>Projects</Title>
      <div className="toolbar">
        <h1 className="grow">Projects</h1>
        {usePermissions().maySomewhere("manage") && (
          <Link to="/settings" search={{ view: "projects" }} className="button">
            Manage
          </Link>
        )}
      </div>
      <Loaded query={useQuery(projectsQuery)}>
        {(projects) =>
          projects.length ? (
            <div className="project-cards">
              {projects.map(({ name, runs, latest_run_at, active_jobs }) => (
                <Link key={name} to="/project" search={{ name }} className="panel plain">
                  <h2>{name}</h2>
                  <span className="muted">
                    {latest_run_at
                      ? `${counted(runs, "run")}, the latest on ${dateTime(latest_run_at)}`
                      : "No runs yet"}
                  </span>
                  {active_jobs > 0 && <span className="status running">{counted(active_jobs, "job")} in progress</span>}
                </Link>
              ))}
            </div>
          ) : (
            <Empty title="No projects yet">
              <p className="muted">A project is made when a run or a job first names it.</p>
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
