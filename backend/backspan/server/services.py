"""What the routes and the background loops of one server share."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import filelock
from fastapi import Depends, Request

from backspan.errors import InputError
from backspan.server.blobs import Blobs
from backspan.server.database import Database
from backspan.server.settings import Settings


@dataclass(frozen=True)
class Tokens:
    owner: str
    worker: str


@dataclass(frozen=True)
class Services:
    settings: Settings
    tokens: Tokens
    database: Database
    blobs: Blobs
    run_uploaded: threading.Event = field(default_factory=threading.Event)

    @classmethod
    @contextlib.contextmanager
    def open(cls, settings: Settings, tokens: Tokens) -> Iterator[Services]:
        """Take the data folder for this process alone, and bring its database up to date."""
        folder = settings.data_dir.expanduser().resolve()
        with contextlib.ExitStack() as stack:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder / "lock", timeout=2))
                blobs = Blobs(folder)
            except filelock.Timeout:
                raise InputError(
                    f"Another Backspan is using {folder}. Stop it, or choose another --data-dir."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot use the data folder {folder}: {error.strerror}.") from error
            database = Database(folder / "backspan.sqlite")
            stack.callback(database.engine.dispose)
            database.migrate()
            yield cls(settings, tokens, database, blobs)


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(services_of)]
