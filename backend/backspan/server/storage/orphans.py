"""Removes blobs that no row refers to. A crash between storing a file and committing its row leaves them behind.

A database can identify orphans only if no other database uses the same store. So each database writes its identity into
the store. Nothing is removed from a store that has two identities, or that already held files of which its database
knew none.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import JSON, Connection, column, inspect, select, table
from sqlalchemy.orm import Mapped, Session, mapped_column

from backspan.server.storage.blobs import KINDS, Blobs
from backspan.server.storage.database import Base, Database, new_id, now

_log = logging.getLogger(__name__)
_OWNERS = "owners"
_UNKNOWN = "unknown"
# This is far longer than the time between a file's last write and the commit of its row.
_GRACE = timedelta(hours=1)


class IdentityRecord(Base):
    """The database's random id, in a single row that backups and copies leave out."""

    __tablename__ = "identity"

    id: Mapped[str] = mapped_column(primary_key=True)


class References:
    """The blobs that a database's rows refer to. It works with the schema of any release.

    A job that keeps no source stops referring to its code when it ends, since it cannot be rerun.
    """

    def __init__(self, connection: Connection) -> None:
        def ids(name: str, key: str) -> set[str]:
            exists = inspect(connection).has_table(name)
            return set(connection.scalars(select(column(key)).select_from(table(name)))) if exists else set()

        self._ids = {"runs": ids("runs", "id"), "parts": ids("parts", "blob_id"), "jobs": ids("jobs", "id")}
        if self._ids["jobs"]:
            jobs = table("jobs", column("id"), column("capture", JSON), column("finished_at"))
            ended = select(jobs.c.id, jobs.c.capture).where(jobs.c.finished_at.is_not(None))
            for job_id, capture in connection.execute(ended):
                if not capture.get("keep_source", True):
                    self._ids["jobs"].discard(job_id)

    def __contains__(self, name: Path) -> bool:
        """`name` is a blob's path in the data folder."""
        return name.parts[1].partition(".")[0] in self._ids[name.parts[0]]


def register(database: Database, blobs: Blobs) -> None:
    """Write the database's identity into the store. Call this before storing any file for that database."""
    with database.write() as session:
        if (identity := session.scalar(select(IdentityRecord.id))) is None:
            session.add(IdentityRecord(id=(identity := new_id())))
    if identity in _owners(blobs):
        return
    stored = [blob.relative_to(blobs.root) for blob, _ in _stored(blobs)]
    with database.read() as session:
        references = References(session.connection())
    if stored and not any(name in references for name in stored):
        _mark(blobs, _UNKNOWN)
    _mark(blobs, identity)


@contextlib.contextmanager
def restoring(blobs: Blobs) -> Iterator[None]:
    """Protect the store's files from removal during a restore, which stores all files before any row.

    If the restore fails, they stay protected until another succeeds.
    """
    _mark(blobs, "restore")
    yield
    blobs.delete(blobs.root / _OWNERS / "restore")


def remove_orphans(
    database: Database,
    blobs: Blobs,
    runs_being_read: Callable[[Session], set[str]],
    started_at: datetime,
    stop: threading.Event,
) -> None:
    """`runs_being_read` returns the ids of the runs that still need their interim files."""
    # On SQLite only this process stores files, so a file from before its start cannot still be waiting for its row.
    before = max(started_at, now() - _GRACE) if database.is_sqlite else now() - _GRACE
    old = [blob for blob, written_at in _stored(blobs) if written_at < before]
    owners = _owners(blobs)
    with database.read() as session:
        identity, references = session.scalar(select(IdentityRecord.id)), References(session.connection())
        being_read = runs_being_read(session)
    orphans = [
        blob
        for blob in old
        if blob.relative_to(blobs.root) not in references
        or (blobs.is_interim(blob) and blob.parent.name not in being_read)
    ]
    if orphans and owners != {identity}:
        _log.warning(
            "%d stored files belong to nothing in this database, and are kept because they may be another's. If no "
            "other database uses these files, delete all but %s from the folder %r beside them.",
            *(len(orphans), identity, _OWNERS),
        )
        return

    def is_needed_again(blob: Path) -> bool:
        """A run that has become due since the listing writes its interim files under the same names."""
        if not blobs.is_interim(blob):
            return False
        with database.read() as session:
            return blob.parent.name in runs_being_read(session)

    for blob in orphans:
        if not (stop.is_set() or is_needed_again(blob)):
            blobs.delete(blob)
            _log.info("Removed %s, which nothing refers to", blob.relative_to(blobs.root))


def _stored(blobs: Blobs) -> list[tuple[Path, datetime]]:
    return [found for kind in KINDS for found in blobs.listed(blobs.root / kind).items() if blobs.is_blob(found[0])]


def _owners(blobs: Blobs) -> set[str]:
    return {marker.name for marker in blobs.listed(blobs.root / _OWNERS)}


def _mark(blobs: Blobs, name: str) -> None:
    with blobs.scratch() as folder:
        (folder / name).touch()
        blobs.keep(folder / name, blobs.root / _OWNERS / name)
