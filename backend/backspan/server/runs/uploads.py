"""Takes in an uploaded file. Every run, a job's result included, starts here."""

from collections.abc import Callable
from pathlib import Path

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.server.database import new_id
from backspan.server.projects import project_named
from backspan.server.runs.schemas import NewRun
from backspan.server.runs.tables import Run, Tag
from backspan.server.services import Services

RAW_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


async def receive_run(
    services: Services,
    request: Request,
    new: NewRun,
    key: str | None,
    also: Callable[[Session, Run], None] | None = None,
) -> str:
    """Store the request's body durably, and return its run's id. `also` runs in the same transaction."""
    limit = services.settings.max_upload_bytes
    too_large = HTTPException(413, f"The file is over the limit of {limit:,} bytes (BACKSPAN_MAX_UPLOAD_BYTES).")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file as the raw body, not as a form: curl --data-binary @FILE")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    with services.blobs.scratch() as folder:
        size = 0
        with (folder / "upload").open("wb") as file:
            async for chunk in request.stream():
                size += len(chunk)
                if size > limit:
                    raise too_large
                await run_in_threadpool(file.write, chunk)
        if not size:
            raise HTTPException(400, "The file is empty.")
        return await run_in_threadpool(_create, services, folder / "upload", new, key, also)


def _create(
    services: Services, file: Path, new: NewRun, key: str | None, also: Callable[[Session, Run], None] | None
) -> str:
    run_id, size, kept = new_id(), file.stat().st_size, False
    try:
        services.blobs.keep(file, services.blobs.upload(run_id))
        with services.database.write() as session:
            run = session.scalar(select(Run).where(Run.upload_key == key)) if key else None
            if run is not None and run.status == "failed":
                # The cause may have passed, as a lack of memory does.
                run.status, run.error = "processing", None
            if run is None:
                run = Run(
                    id=run_id,
                    project=project_named(session, new.project),
                    tags=[Tag(name=name) for name in set(new.tag)],
                    status="processing",
                    size_bytes=size,
                    upload_key=key,
                    **new.model_dump(exclude={"project", "tag"}),
                )
                session.add(run)
                session.flush()
            if also:
                also(session, run)
        kept = run.id == run_id
    finally:
        if not kept:
            services.blobs.delete_run(run_id)
    services.run_uploaded.set()
    return run.id
