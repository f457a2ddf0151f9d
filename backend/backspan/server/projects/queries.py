"""Lists projects, with how much each holds."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.server.auth.rights import Caller
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects import schemas
from backspan.server.projects.tables import ProjectRecord
from backspan.server.runs.tables import RunRecord


def list_projects(session: Session, caller: Caller) -> list[schemas.Project]:
    of_runs, of_jobs = (table.project_id == ProjectRecord.id for table in (RunRecord, JobRecord))
    figures = {
        "runs": select(func.count(RunRecord.id)).where(of_runs),
        "latest_run_at": select(func.max(RunRecord.created_at)).where(of_runs),
        "jobs": select(func.count(JobRecord.id)).where(of_jobs),
        "active_jobs": select(func.count(JobRecord.id)).where(of_jobs, JobRecord.status.in_(("queued", "running"))),
    }
    labelled = (figure.scalar_subquery().label(name) for name, figure in figures.items())
    query = select(ProjectRecord.name, ProjectRecord.former_names, *labelled)
    found = session.execute(query.where(caller.reads(ProjectRecord.id))).mappings()
    return sorted(map(schemas.Project.model_validate, found), key=lambda project: project.name.casefold())
