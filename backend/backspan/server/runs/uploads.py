"""Receives an uploaded file. Every run starts here, including a job's result."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar
from fastapi import Request
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.errors import ConflictError, TooLargeError, UnavailableError, UnsupportedMediaError
from backspan.server.ingest.queue import forget_ranks
from backspan.server.ingest.tables import RankReadRecord
from backspan.server.projects.lookup import ensure_project, named_project, project_key
from backspan.server.runs.schemas import NewRun
from backspan.server.runs.tables import PartRecord, RunRecord, TagRecord
from backspan.server.services import Services
from backspan.server.storage.blobs import Blobs
from backspan.server.storage.database import UNAVAILABLE, new_id, now

RAW_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
OnStored = Callable[[Session, RunRecord], None]
# PostgreSQL cannot index a much longer key.
_LONGEST_KEY = 2000
_threads: RunVar[tuple[CapacityLimiter, CapacityLimiter]] = RunVar("upload threads")


@dataclass(frozen=True)
class _ReceivedFile:
    path: Path
    size_bytes: int
    sha256: str


def upload_key(*words: str) -> str:
    key = json.dumps(words)
    return key if len(key) <= _LONGEST_KEY else hashlib.sha256(key.encode()).hexdigest()


def key_in_project(services: Services, project: str, *words: str) -> str:
    with services.database.read() as session:
        return upload_key(project_key(session, project), *words)


async def receive_run(
    services: Services, request: Request, new: NewRun, key: str | None, on_stored: OnStored | None = None
) -> str:
    """Store the request's body durably, and return its run's id. `on_stored` runs in the same transaction."""
    limit = services.settings.max_upload_bytes
    too_large = TooLargeError(f"The file is over the limit of {limit:,} bytes (BACKSPAN_MAX_UPLOAD_BYTES).")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UnsupportedMediaError("Send the file as the raw body, not as a form: curl --data-binary @FILE")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    writing, storing = _own_threads()
    with services.blobs.scratch() as folder:
        size, digest = 0, hashlib.sha256()
        with (folder / "upload").open("wb") as file:

            def write(chunk: bytes) -> None:
                file.write(chunk)
                digest.update(chunk)

            async for chunk in request.stream():
                size += len(chunk)
                if size > limit:
                    raise too_large
                await to_thread.run_sync(write, chunk, limiter=writing)
        if not size:
            raise InputError("The file is empty.")
        received = _ReceivedFile(folder / "upload", size, digest.hexdigest())
        if new.group is None:
            run_id = await to_thread.run_sync(_store_whole, services, received, new, key, on_stored, limiter=storing)
        else:
            run_id = await to_thread.run_sync(_store_part, services, received, new, limiter=storing)
    services.run_uploaded.set()
    return run_id


def _own_threads() -> tuple[CapacityLimiter, CapacityLimiter]:
    """Return the thread limits for writing and for storing uploads.

    A cluster's ranks all push at once, and would otherwise take every thread that serves readers.
    """
    if _threads.get(None) is None:
        _threads.set((CapacityLimiter(1), CapacityLimiter(2)))
    return _threads.get()


def _store_whole(
    services: Services, file: _ReceivedFile, new: NewRun, key: str | None, on_stored: OnStored | None
) -> str:
    with services.database.read() as session:
        earlier = _keyed(session, key)
        has_moved = earlier is not None and _has_moved(session, earlier, new)
    run_id = earlier.id if earlier else new_id()
    # A failed upload is stored again: the file may have been corrected, or a cause such as low memory may have passed.
    is_wanted = earlier is None or earlier.status == "failed" or _has_lost_its_file(services.blobs, earlier)
    if is_wanted and has_moved:
        raise ConflictError("This upload's run has been moved to another project. Send it with another key.")

    def discard() -> None:
        if earlier is None:
            services.blobs.delete_run(run_id)

    with _discarding_on_error(services, discard):
        if is_wanted:
            services.blobs.keep(file.path, services.blobs.upload(run_id))
        with services.database.write() as session:
            run = _keyed(session, key)
            if run is None and not is_wanted:
                raise UnavailableError("The run was deleted while it was sent again. Send it once more.")
            run = run or _add_run(session, run_id, new, key)
            if is_wanted and run.id == run_id:
                run.size_bytes, run.is_pruned = file.size_bytes, False
                _read_again(run, wait_s=0)
                session.flush()
                forget_ranks(session, run_id)
            if on_stored:
                on_stored(session, run)
    if run.id != run_id:
        discard()
    return run.id


def _has_lost_its_file(blobs: Blobs, run: RunRecord) -> bool:
    return not run.is_pruned and blobs.size_of(blobs.upload(run.id)) != run.size_bytes


def _store_part(services: Services, file: _ReceivedFile, new: NewRun) -> str:
    key, blob_id = key_in_project(services, new.project, "group", new.group or ""), new_id()
    with services.database.read() as session:
        if (run := _keyed(session, key)) and _has_part(services.blobs, session, run, new, file):
            return run.id
    unused: str | None = blob_id
    with _discarding_on_error(services, lambda: services.blobs.delete(services.blobs.part(blob_id))):
        services.blobs.keep(file.path, services.blobs.part(blob_id))
        with services.database.write() as session:
            # Retention takes this lock too, so a rank never joins a run whose files are being dropped.
            session.execute(select(RunRecord.id).where(RunRecord.upload_key == key).with_for_update())
            run = _keyed(session, key) or _add_run(session, new_id(), new, key)
            if not _has_part(services.blobs, session, run, new, file):
                unused = _add_part(session, run, new, file, blob_id)
                _read_again(run, wait_s=0 if run.parts == run.world_size else services.settings.rank_wait_s)
    if unused:
        services.blobs.delete(services.blobs.part(unused))
    return run.id


def _has_part(blobs: Blobs, session: Session, run: RunRecord, new: NewRun, file: _ReceivedFile) -> bool:
    """Return whether the run already has this exact file. Raise ConflictError if the file cannot join the run."""
    part = session.get(PartRecord, (run.id, new.rank))
    is_lost = part is not None and not run.is_pruned and blobs.size_of(blobs.part(part.blob_id)) != part.size_bytes
    read = session.get(RankReadRecord, (run.id, new.rank))
    is_left_out = read is not None and not read.is_waiting and read.error is not None
    is_same = part is not None and part.sha256 == file.sha256
    retries_join = is_same and run.status == "ready" and run.error is not None
    is_wanted = part is None or is_lost or is_left_out or retries_join or run.status == "failed"
    if is_same and not is_wanted:
        return True
    if _has_moved(session, run, new):
        cause = "it has been moved to another project"
    elif run.is_pruned:
        cause = "retention has dropped its files"
    elif not is_wanted:
        cause = f"it has another file for rank {new.rank}"
    elif run.world_size and (new.world_size not in (None, run.world_size) or (new.rank or 0) >= run.world_size):
        cause = f"it is of a job with {run.world_size} ranks"
    else:
        return False
    raise ConflictError(f"The file cannot join the run of this group: {cause}. Send it with another group.")


def _has_moved(session: Session, run: RunRecord, new: NewRun) -> bool:
    """Return whether the run has moved to another project, where it keeps its key but the sender may have no rights."""
    return run.project is not named_project(session, new.project)


def _add_part(session: Session, run: RunRecord, new: NewRun, file: _ReceivedFile, blob_id: str) -> str | None:
    """Record the rank's file, and return the id of the blob that it replaces, if any."""
    earlier = session.get(PartRecord, (run.id, new.rank))
    replaced = earlier.blob_id if earlier else None
    session.merge(
        PartRecord(run_id=run.id, rank=new.rank, blob_id=blob_id, sha256=file.sha256, size_bytes=file.size_bytes)
    )
    session.merge(RankReadRecord.unread(run.id, new.rank or 0, file.size_bytes))
    count, size = session.execute(
        select(func.count(), func.sum(PartRecord.size_bytes)).where(PartRecord.run_id == run.id)
    ).one()
    run.parts, run.size_bytes, run.world_size = count, int(size), run.world_size or new.world_size
    return replaced


def _keyed(session: Session, key: str | None) -> RunRecord | None:
    return session.scalar(select(RunRecord).where(RunRecord.upload_key == key)) if key else None


def _add_run(session: Session, run_id: str, new: NewRun, key: str | None) -> RunRecord:
    run = RunRecord(
        id=run_id,
        project=ensure_project(session, new.project),
        name=new.name or new.group,
        tags=[TagRecord(name=name) for name in set(new.tag)],
        status="processing",
        size_bytes=0,
        upload_key=key,
        **new.model_dump(exclude={"project", "name", "tag", "group", "rank", "watch", "watch_step"}),
    )
    session.add(run)
    session.flush()
    return run


def _read_again(run: RunRecord, wait_s: float) -> None:
    """Queue the run for ingest. A join that is under way loses its lease, while other ranks go on being read."""
    run.status, run.error, run.progress, run.received_at = "processing", None, None, now()
    run.ingest_token, run.ingest_after = None, now() + timedelta(seconds=wait_s)
    run.ingest_attempts, run.is_masked = 0, False


@contextlib.contextmanager
def _discarding_on_error(services: Services, discard: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # If the connection was lost, the commit may still have happened, and then its row needs the file.
        if services.database.is_sqlite or not isinstance(error, UNAVAILABLE):
            with contextlib.suppress(OSError):
                discard()
        raise
