"""Copies all of a service's rows and blobs, for backups, restores and the move to PostgreSQL.

Tables are reflected from the database rather than taken from the code, so data of any earlier release can be copied. It
is migrated at its destination.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from alembic.migration import MigrationContext
from sqlalchemy import JSON, Connection, DateTime, MetaData, Table, func, insert, inspect, select
from sqlalchemy.exc import DatabaseError

from backspan.errors import InputError
from backspan.server.services import SQLITE_FILE, Services
from backspan.server.storage.blobs import KINDS
from backspan.server.storage.database import AnyText, Database, UtcTime
from backspan.server.storage.orphans import IdentityRecord, References, restoring
from backspan.server.storage.schema import TABLES

Row = dict[str, Any]
_BATCH = 2000
_VERSIONS = "alembic_version"
# The rows of these tables are not copied. Ranks are read again when they are needed, and services register again.
_INTERIM = ("rank_reads", "ingest_services")
# A service that has only been started has rows here, and still counts as empty.
_PASSING = ("workers", "login_attempts", "ingest_services")


@dataclass
class Snapshot:
    """A service's data at one moment, under the schema `revision`."""

    revision: str
    rows: Callable[[Table], Iterable[Row]]
    # The blobs' names, which are their paths in a data folder.
    blobs: list[str]
    open: Callable[[str], BinaryIO]


@dataclass
class TransferCounts:
    runs: int = 0
    rows: int = 0
    files: int = 0


def reflected(connection: Connection) -> list[Table]:
    """Return the tables to copy, each after the tables that it refers to."""
    metadata = MetaData()
    metadata.reflect(connection)
    for column in (column for table in metadata.tables.values() for column in table.columns):
        if isinstance(column.type, JSON):
            column.type = JSON(none_as_null=True)
        elif isinstance(column.type, DateTime):
            column.type = UtcTime()
        elif column.type.python_type is str:
            column.type = AnyText()
    return [table for table in metadata.sorted_tables if table.name not in (_VERSIONS, IdentityRecord.__tablename__)]


@contextmanager
def snapshot(services: Services) -> Iterator[tuple[Snapshot, list[Table]]]:
    """Yield the data as of one transaction, so the service may be running.

    Blobs are stored before their rows, so each row's blobs are already listed.
    """
    database, blobs = services.database, services.blobs
    if database.is_sqlite and not (services.settings.folder / SQLITE_FILE).exists():
        raise InputError(f"There is no database in {services.settings.folder}.")
    try:
        with database.read() as session:
            connection = session.connection()
            revision = MigrationContext.configure(connection).get_current_revision()
            if revision is None:
                raise InputError(f"{database.name} is no Backspan database.")
            tables = {table.name: table for table in reflected(connection)}

            def rows(table: Table) -> Iterator[Row]:
                if table.name in _INTERIM:
                    return iter(())
                # This order keeps each job's log chunks together.
                order = ("job_id", "id") if table.name == "log_chunks" else ()
                query = select(tables[table.name]).order_by(*order)
                found = connection.execute(query, execution_options={"yield_per": _BATCH})
                return map(dict, found.mappings())

            stored = [blob for kind in KINDS for blob in blobs.listed(blobs.root / kind) if blobs.is_blob(blob)]
            stored = [blob for blob in stored if not blobs.is_interim(blob)]
            references = References(connection)
            names = [name.as_posix() for blob in stored if (name := blob.relative_to(blobs.root)) in references]
            content = Snapshot(revision, rows, names, lambda name: blobs.open(blobs.root / name))
            yield content, list(tables.values())
    except DatabaseError as error:
        raise database.unusable(error) from error


def load_snapshot(content: Snapshot, services: Services) -> TransferCounts:
    """Load the data into an empty database. The rows go in last, in one transaction, so a failure can be retried."""
    database, moved = services.database, TransferCounts()
    try:
        with database.read() as session:
            _check_empty(session.connection(), database.name)
        with restoring(services.blobs):
            for name in content.blobs:
                moved.files += _store(services, name, partial(content.open, name))
            with database.write() as session:
                _replace_tables(database, session.connection(), content, moved)
    except DatabaseError as error:
        raise database.unusable(error) from error
    return moved


def _replace_tables(database: Database, connection: Connection, content: Snapshot, moved: TransferCounts) -> None:
    """Recreate the tables at the snapshot's revision, fill them and migrate them.

    The database keeps its identity, by which its blob store knows it.
    """
    _check_empty(connection, database.name)
    has_identity = inspect(connection).has_table(IdentityRecord.__tablename__)
    identity = connection.scalar(select(IdentityRecord.id)) if has_identity else None
    if inspect(connection).has_table(_VERSIONS):
        (earlier := MetaData()).reflect(connection)
        earlier.drop_all(connection)
    database.upgrade(connection, content.revision)
    for table in reflected(connection):
        count = _fill(connection, table, content.rows(table))
        moved.rows += count
        moved.runs += count if table.name == "runs" else 0
    database.upgrade(connection)
    if identity:
        connection.execute(insert(IdentityRecord).values(id=identity))


def _check_empty(connection: Connection, name: str) -> None:
    for table in reflected(connection):
        if table.name not in TABLES.tables:
            raise InputError(f"{name} holds a table {table.name!r} that is not Backspan's. Give it its own database.")
        if table.name not in _PASSING and connection.execute(select(1).select_from(table).limit(1)).first():
            raise InputError(f"{name} already holds {table.name}. Nothing is overwritten: give an empty database.")


def _store(services: Services, name: str, open_blob: Callable[[], BinaryIO]) -> bool:
    """Copy one blob into the store. Return False if it has been deleted since it was listed."""
    path = Path(name)
    if len(path.parts) < 2 or path.parts[0] not in KINDS or ".." in path.parts:
        raise InputError(f"The path {name!r} points outside the data folder.")
    with services.blobs.scratch() as folder:
        try:
            source = open_blob()
        except FileNotFoundError:
            return False
        with source, (folder / "blob").open("wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 20)
        services.blobs.keep(folder / "blob", services.blobs.root / path)
    return True


def _fill(connection: Connection, table: Table, rows: Iterable[Row]) -> int:
    count, remaining = 0, iter(rows)
    while batch := list(islice(remaining, _BATCH)):
        connection.execute(table.insert(), batch)
        count += len(batch)
    if connection.dialect.name == "postgresql" and count and (key := table.autoincrement_column) is not None:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, key.name), func.max(key))))
    return count
