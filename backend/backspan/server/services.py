"""The settings, database and blob store that one process's routes and background tasks share."""

from __future__ import annotations

import contextlib
import importlib.util
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import filelock

from backspan.errors import InputError
from backspan.server.ingest.child import Children
from backspan.server.settings import Settings
from backspan.server.storage import orphans
from backspan.server.storage.blobs import Blobs
from backspan.server.storage.database import Database
from backspan.server.storage.reserve import DiskReserve

SQLITE_FILE = "backspan.sqlite"


@dataclass(frozen=True)
class Tokens:
    """The two tokens that are not in the database: the owner's, and the local worker's."""

    owner: str | None = None
    worker: str | None = None


@dataclass
class BrokerState:
    # Why this process could not use Redis when it last tried.
    problem: str | None = None

    @property
    def servers_problem(self) -> str | None:
        """The same, as the reason why a worker or an ingest service gets no work."""
        return self.problem and f"The server cannot send it work. {self.problem}"


@dataclass(frozen=True)
class Services:
    settings: Settings
    tokens: Tokens
    database: Database
    blobs: Blobs
    reserve: DiskReserve
    run_uploaded: threading.Event = field(default_factory=threading.Event)
    jobs_changed: threading.Event = field(default_factory=threading.Event)
    children: Children = field(default_factory=Children)
    broker_state: BrokerState = field(default_factory=BrokerState)

    @property
    def has_ingest_services(self) -> bool:
        """Whether `backspan ingest` reads the uploads, and not the server itself."""
        return bool(self.settings.broker_url) and not self.database.is_sqlite

    @classmethod
    @contextlib.contextmanager
    def open(cls, settings: Settings, tokens: Tokens) -> Iterator[Services]:
        """Open the data for serving, and migrate the database.

        A data folder with SQLite is locked for this process alone.
        """
        with contextlib.ExitStack() as stack:
            with _using(settings):
                if settings.database_url is None:
                    stack.enter_context(filelock.FileLock(settings.folder / "lock", timeout=2, mode=0o600))
                # The service must start on a full disk, so that runs can be deleted.
                with _reserve(settings).released():
                    services = stack.enter_context(cls.attach(settings, tokens))
                    services.blobs.prepare()
                    services.database.migrate()
                    orphans.register(services.database, services.blobs)
            yield services

    @classmethod
    @contextlib.contextmanager
    def attach(cls, settings: Settings, tokens: Tokens | None = None) -> Iterator[Services]:
        """Open the data without locking or migrating it. A service may be running on it."""
        database = Database(settings.database_url or settings.folder / SQLITE_FILE)
        with _using(settings):
            blobs = _blobs(settings)
        services = cls(settings, tokens or Tokens(), database, blobs, _reserve(settings))
        try:
            yield services
        finally:
            services.children.close()
            blobs.close()
            database.engine.dispose()


@contextlib.contextmanager
def _using(settings: Settings) -> Iterator[None]:
    """Create the data folder, and report any failure to use it as bad input."""
    folder = settings.folder
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except filelock.Timeout:
        raise InputError(f"Another Backspan is using {folder}. Stop it, or choose another --data-dir.") from None
    except OSError as error:
        raise InputError(f"Cannot use the data folder {folder}: {error.strerror}.") from error


def _reserve(settings: Settings) -> DiskReserve:
    return DiskReserve(settings.folder, is_needed=settings.database_url is None)


def _blobs(settings: Settings) -> Blobs:
    if settings.blob_url is None:
        return Blobs(settings.folder)
    if importlib.util.find_spec("boto3") is None:
        raise InputError("BACKSPAN_BLOB_URL needs boto3. Install it with: pip install boto3")
    from backspan.server.storage.s3_blobs import S3Blobs

    return S3Blobs(settings.folder, settings.blob_url)
