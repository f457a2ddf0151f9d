"""Routes to upload, list, edit, download and delete runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from backspan.importers.suffix import suffix_of
from backspan.server.auth.access import CallerDep, allowed_project, needs, router_for
from backspan.server.ingest.waiting import explain
from backspan.server.runs import deletion, editing, queries, schemas
from backspan.server.runs.download import prepare_download
from backspan.server.runs.lookup import find_visible_run
from backspan.server.runs.uploads import RAW_BODY, key_in_project, receive_run
from backspan.server.watches.reports import link_capture
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import Created, Page

router = router_for("runs")


@router.post("/runs", status_code=202, openapi_extra=needs("push") | RAW_BODY)
async def upload_run(
    services: ServicesDep,
    caller: CallerDep,
    request: Request,
    new: Annotated[schemas.NewRun, Query()],
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
) -> Created:
    """Upload a run file, a trace, or a zip or tar of all ranks' traces. The reply comes once the bytes are durable."""
    named = new.project if "project" in request.query_params else None
    new.project = await run_in_threadpool(allowed_project, services, caller, "push", named)
    key = await run_in_threadpool(key_in_project, services, new.project, idempotency_key) if idempotency_key else None
    run_id = await receive_run(services, request, new, key)
    if new.watch:
        await run_in_threadpool(link_capture, services, new, run_id)
    return Created(id=run_id)


@router.get("/runs", openapi_extra=needs("read"))
def list_runs(
    services: ServicesDep, caller: CallerDep, wanted: Annotated[schemas.RunFilter, Query()]
) -> Page[schemas.Run]:
    """List runs, newest first."""
    with services.database.read() as session:
        return queries.list_runs(services, session, caller, wanted)


@router.get("/facets", openapi_extra=needs("read"))
def list_facets(services: ServicesDep, caller: CallerDep) -> schemas.Facets:
    with services.database.read() as session:
        return queries.list_facets(session, caller)


@router.get("/runs/{run_id}", openapi_extra=needs("read", "push", "submit", "work"))
def get_run(services: ServicesDep, caller: CallerDep, run_id: str) -> schemas.Run:
    """Return a run. Whoever may send runs may call this too, to see whether theirs could be read."""
    with services.database.read() as session:
        run = find_visible_run(session, caller, run_id)
        return schemas.Run.of(run, explain(services, session, run))


@router.patch("/runs/{run_id}", openapi_extra=needs("edit"))
def edit_run(services: ServicesDep, caller: CallerDep, run_id: str, changes: schemas.RunChanges) -> schemas.Run:
    """Change the fields that are given."""
    run = editing.edit_run(services, caller, run_id, changes)
    with services.database.read() as session:
        return schemas.Run.of(run, explain(services, session, run))


@router.delete("/runs/{run_id}", status_code=204, openapi_extra=needs("edit"))
def delete_run(services: ServicesDep, run_id: str) -> None:
    deletion.delete_run(services, run_id)


def _scratch(services: ServicesDep) -> Iterator[Path]:
    with services.blobs.scratch() as folder:
        yield folder


@router.get("/runs/{run_id}/file", response_class=FileResponse, openapi_extra=needs("read"))
def download_run(services: ServicesDep, run_id: str, scratch: Annotated[Path, Depends(_scratch)]) -> FileResponse:
    """Download the uploaded file, or a zip of the ranks that were sent one by one. Secrets in it are masked."""
    path = prepare_download(services, run_id, scratch)
    return FileResponse(path, media_type="application/octet-stream", filename=f"{run_id}.{suffix_of(path)}")
