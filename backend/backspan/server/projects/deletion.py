"""Deletes a project with all that it holds. A deletion that was cut off is finished by asking again."""

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from backspan.server.alerts.tables import DestinationRecord, KnownRegressionRecord, RaisedAlertRecord
from backspan.server.auth.tables import ApiTokenRecord, MembershipRecord
from backspan.server.errors import ConflictError
from backspan.server.jobs import lifecycle
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects.lookup import find_project
from backspan.server.projects.tables import ProjectRecord
from backspan.server.runs.deletion import delete_run
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import mark_erasing, now
from backspan.server.watches.tables import WatchRankRecord, WatchRecord, WatchRunRecord
from backspan.trends.job import is_lost

_OF_PROJECT = (
    WatchRecord,
    ApiTokenRecord,
    DestinationRecord,
    RaisedAlertRecord,
    KnownRegressionRecord,
    MembershipRecord,
)


def delete_project(services: Services, name: str) -> None:
    with services.reserve.released():
        _delete_contents(services, _close(services, name))


def _close(services: Services, name: str) -> int:
    """Stop what is sent to the project and from it, and return its id."""
    with services.database.write() as session:
        project = find_project(session, name)
        if project.name != name:
            raise ConflictError(f"To delete the project {project.name!r}, give its name exactly.")
        _require_idle(session, project.id)
        for table in (ApiTokenRecord, DestinationRecord):
            session.execute(delete(table).where(table.project_id == project.id))
        mark_erasing(session)
    return project.id


def _delete_contents(services: Services, project_id: int) -> None:
    while True:
        # Each is looked up only when its turn comes, so that a run which has been moved away meanwhile is spared.
        with services.database.read() as session:
            job_id, run_id = _any_left(session, project_id)
        if job_id:
            lifecycle.delete(services, job_id)
        elif run_id:
            delete_run(services, run_id)
        elif _delete_if_empty(services, project_id):
            return


def _require_idle(session: Session, project_id: int) -> None:
    unfinished = select(JobRecord.name).where(JobRecord.project_id == project_id, JobRecord.finished_at.is_(None))
    if job := session.scalar(unfinished.limit(1)):
        raise ConflictError(f"The project's job {job!r} has not ended. Cancel it first. Nothing was deleted.")
    reporting = (
        select(WatchRecord.name, WatchRecord.world_size, func.max(WatchRankRecord.received_at))
        .join(WatchRankRecord)
        .where(WatchRecord.project_id == project_id, WatchRankRecord.state.in_(("running", "silent")))
        .group_by(WatchRecord.id)
    )
    for watched, world_size, seen_at in session.execute(reporting):
        if not is_lost((now() - seen_at).total_seconds(), world_size):
            raise ConflictError(f"The watched job {watched!r} still reports here. Stop it first. Nothing was deleted.")


def _any_left(session: Session, project_id: int) -> tuple[str | None, str | None]:
    """Return the ids of one of the project's jobs and of one of its runs."""
    job_id = session.scalar(select(JobRecord.id).where(JobRecord.project_id == project_id).limit(1))
    return job_id, session.scalar(select(RunRecord.id).where(RunRecord.project_id == project_id).limit(1))


def _delete_if_empty(services: Services, project_id: int) -> bool:
    with services.database.write() as session:
        if any(_any_left(session, project_id)):
            return False
        watches = select(WatchRecord.id).where(WatchRecord.project_id == project_id)
        session.execute(delete(WatchRunRecord).where(WatchRunRecord.watch_id.in_(watches)))
        for table in _OF_PROJECT:
            session.execute(delete(table).filter_by(project_id=project_id))
        session.execute(delete(ProjectRecord).where(ProjectRecord.id == project_id))
        mark_erasing(session)
    return True
