"""Changes a run's name, project, notes and tags."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.server.auth.access import allowed_project
from backspan.server.auth.rights import Caller
from backspan.server.errors import ConflictError
from backspan.server.projects.lookup import ensure_project
from backspan.server.projects.tables import ProjectRecord
from backspan.server.runs import schemas
from backspan.server.runs.lookup import find_run
from backspan.server.runs.tables import RunRecord, TagRecord
from backspan.server.services import Services


def edit_run(services: Services, caller: Caller, run_id: str, changes: schemas.RunChanges) -> RunRecord:
    if changes.project is not None:
        changes.project = allowed_project(services, caller, "push", changes.project)
    with services.database.write() as session:
        run = find_run(session, run_id)
        name = changes.name or run.name
        project = run.project if changes.project is None else ensure_project(session, changes.project)
        if run.is_baseline and (name, project) != (run.name, run.project):
            # The pin goes with the run, which sets the baseline of the series that it joins.
            caller.require("edit", project.name)
            _require_no_baseline(session, project, name, run.hardware)
        run.name, run.project = name, project
        if changes.notes is not None:
            run.notes = changes.notes
        if changes.tags is not None:
            present = {tag.name: tag for tag in run.tags}
            run.tags = [present.get(name) or TagRecord(name=name) for name in sorted(set(changes.tags))]
    return run


def _require_no_baseline(session: Session, project: ProjectRecord, name: str | None, hardware: str | None) -> None:
    in_series = (RunRecord.project == project, RunRecord.name == name, RunRecord.hardware == hardware)
    if other := session.scalar(select(RunRecord.id).where(RunRecord.is_baseline, *in_series)):
        raise ConflictError(
            f"This run is pinned as a baseline, and the series {name!r} of the project {project.name!r} already has "
            f"one, the run {other}. Unpin one of the two first."
        )
