"""Upload, list, edit and delete runs."""

import json
from typing import Annotated

from fastapi import Header, HTTPException, Query, Request
from fastapi.responses import FileResponse
from sqlalchemy import func, select, update

from backspan.importers.suffix import suffix_of
from backspan.server.auth.access import member, router_for
from backspan.server.fields import Created, Limit, Offset, Page
from backspan.server.jobs.tables import Job
from backspan.server.listing import has_words, page_of
from backspan.server.projects import Project, project_named
from backspan.server.runs import schemas
from backspan.server.runs.lookup import find_run
from backspan.server.runs.tables import Run, RunStatus, Tag
from backspan.server.runs.uploads import RAW_BODY, receive_run
from backspan.server.services import Shared

router = router_for(member, "runs")


@router.post("/runs", status_code=202, openapi_extra=RAW_BODY)
async def upload_run(
    services: Shared,
    request: Request,
    new: Annotated[schemas.NewRun, Query()],
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
) -> Created:
    """Upload a run file, a trace, or a zip or tar of all ranks' traces. The reply comes once the bytes are durable."""
    key = json.dumps([new.project, idempotency_key]) if idempotency_key else None
    return Created(id=await receive_run(services, request, new, key))


@router.get("/runs")
def list_runs(
    services: Shared,
    q: Annotated[str, Query(max_length=200, description="Words in the name, tags, notes, commit or hardware.")] = "",
    project: str | None = None,
    name: str | None = None,
    tag: str | None = None,
    status: RunStatus | None = None,
    hardware: str | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
    branch: str | None = None,
    baseline: Annotated[bool, Query(description="Only runs that are pinned as their series' baseline.")] = False,
) -> Page[schemas.Run]:
    """Newest first."""
    tags = select(func.aggregate_strings(Tag.name, " ")).where(Tag.run_id == Run.id).scalar_subquery()
    query = select(Run).where(has_words(q, Run.name, Run.filename, Run.notes, Run.git_commit, Run.hardware, tags))
    for value, condition in (
        (project, Run.project_id == select(Project.id).where(Project.name == project).scalar_subquery()),
        (name, Run.name == name),
        (tag, Run.id.in_(select(Tag.run_id).where(Tag.name == tag))),
        (status, Run.status == status),
        (hardware, Run.hardware == hardware),
        (branch, Run.git_branch == branch),
        (baseline, Run.is_baseline == baseline),
    ):
        query = query.where(condition) if value else query
    with services.database.read() as session:
        runs, total = page_of(session, query.order_by(Run.created_at.desc(), Run.id), limit, offset)
        return Page(items=[schemas.Run.of(run) for run in runs], total=total, limit=limit, offset=offset)


@router.get("/facets")
def list_facets(services: Shared) -> schemas.Facets:
    with services.database.read() as session:
        projects, tags, hardware = (
            sorted(filter(None, session.scalars(select(column).distinct())))
            for column in (Project.name, Tag.name, Run.hardware)
        )
    return schemas.Facets(projects=projects, tags=tags, hardware=hardware)


@router.get("/runs/{run_id}")
def get_run(services: Shared, run_id: str) -> schemas.Run:
    with services.database.read() as session:
        return schemas.Run.of(find_run(session, run_id))


@router.patch("/runs/{run_id}")
def edit_run(services: Shared, run_id: str, changes: schemas.RunChanges) -> schemas.Run:
    """Change the fields that are given."""
    with services.database.write() as session:
        run = find_run(session, run_id)
        if changes.name not in (None, run.name) or changes.project not in (None, run.project.name):
            # It moves to another series, which may have a baseline.
            run.is_baseline = False
        run.name = changes.name or run.name
        if changes.project is not None:
            run.project = project_named(session, changes.project)
        if changes.notes is not None:
            run.notes = changes.notes
        if changes.tags is not None:
            present = {tag.name: tag for tag in run.tags}
            run.tags = [present.get(name) or Tag(name=name) for name in sorted(set(changes.tags))]
    return schemas.Run.of(run)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(services: Shared, run_id: str) -> None:
    with services.database.write() as session:
        session.delete(find_run(session, run_id))
        session.execute(update(Job).where(Job.base_run_id == run_id).values(base_run_id=None))
    services.blobs.delete_run(run_id)


@router.get("/runs/{run_id}/file", response_class=FileResponse)
def download_run(services: Shared, run_id: str) -> FileResponse:
    """The file as it was uploaded."""
    with services.database.read() as session:
        path = services.blobs.upload(find_run(session, run_id).id)
    if not path.exists():
        raise HTTPException(410, "The run's file is no longer in the data folder.")
    return FileResponse(path, media_type="application/octet-stream", filename=f"{run_id}.{suffix_of(path)}")
