"""A lease that lets one process at a time do a task. If the process dies, the lease expires and another takes over."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Generic, TypeVar

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from backspan.server.ingest.queue import RANK_IS_DUE, RUN_IS_DUE, Task, is_free
from backspan.server.ingest.tables import RankReadRecord
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import now

MAX_ATTEMPTS = 3
_Record = TypeVar("_Record", RunRecord, RankReadRecord)


class LeaseLostError(Exception):
    """The run was deleted or gained a rank, or the task was taken over."""


def release_all(services: Services) -> None:
    """Release every lease. Only a process that has the database to itself may call this, at its start."""
    with services.database.write() as session:
        for table in (RunRecord, RankReadRecord):
            held = update(table).where(table.ingest_token.is_not(None))
            session.execute(held.values(ingest_token=None, ingest_after=None))


def _is_settled(record: RunRecord | RankReadRecord) -> bool:
    """Such a run's error says what its report lacks, which holds until another is published."""
    return isinstance(record, RunRecord) and record.status != "processing"


@dataclass
class Lease(Generic[_Record]):
    table: ClassVar[Any]
    is_due: ClassVar[ColumnElement[bool]]

    services: Services
    task: Task
    token: str = ""
    is_lost: bool = False
    # The attempt is counted before the work starts, so that one that kills its process counts too.
    attempt: int = 0

    def take(self, holder: str) -> bool:
        """`holder` begins the token, and so tells which ingest service does the task."""
        self.token, table = f"{holder}:{secrets.token_hex(8)}", self.table
        self._update(self.is_due & is_free(table), ingest_token=self.token, ingest_attempts=table.ingest_attempts + 1)
        return not self.is_lost

    def renew(self, progress: float | None) -> None:
        self._update(self.table.ingest_token == self.token)

    def give_up(self, retry_s: float, error: str | None = None, *, counts_as_attempt: bool = False) -> None:
        """Release the lease, so that the task is due again after `retry_s` seconds."""
        with self.ending() as (_, record):
            if record:
                record.ingest_attempts = self.attempt if counts_as_attempt else self.attempt - 1
                record.ingest_after = now() + timedelta(seconds=retry_s)
                record.error = record.error if _is_settled(record) else error

    @contextmanager
    def holding(self) -> Iterator[tuple[Session, _Record]]:
        """Open a transaction that locks the task and renews the lease. Raise LeaseLostError if the lease is lost."""
        with self.services.database.write(in_turn=False) as session:
            if (record := self._held(session)) is None:
                raise LeaseLostError
            record.ingest_after = self._end()
            yield session, record

    @contextmanager
    def ending(self) -> Iterator[tuple[Session, _Record | None]]:
        """Open the transaction that ends the lease. The record that it yields is None if the lease was lost."""
        with self.services.database.write(in_turn=False) as session:
            if record := self._held(session):
                record.ingest_token = record.ingest_after = None
                record.error = record.error if _is_settled(record) else None
                record.ingest_attempts = 0
                if isinstance(record, RunRecord):
                    record.progress = None
            yield session, record

    def _row(self) -> ColumnElement[bool]:
        raise NotImplementedError

    def _held(self, session: Session) -> _Record | None:
        held = select(self.table).where(self._row(), self.table.ingest_token == self.token)
        record: _Record | None = session.scalar(held.with_for_update(of=self.table))
        return record

    def _end(self) -> Any:
        return now() + timedelta(seconds=self.services.settings.lease_s)

    def _update(self, condition: ColumnElement[bool], **values: Any) -> None:
        change = update(self.table).where(self._row(), condition).returning(self.table.ingest_attempts)
        with self.services.database.write(in_turn=False) as session:
            attempt = session.scalar(change.values(ingest_after=self._end(), **values))
        self.is_lost, self.attempt = attempt is None, attempt or self.attempt


class RunLease(Lease[RunRecord]):
    """For reading or splitting a whole upload, and for joining ranks. A further rank cancels it."""

    table, is_due = RunRecord, RUN_IS_DUE

    def renew(self, progress: float | None) -> None:
        self._update(RunRecord.ingest_token == self.token, progress=progress)

    def _row(self) -> ColumnElement[bool]:
        return RunRecord.id == self.task.run_id


class RankLease(Lease[RankReadRecord]):
    table, is_due = RankReadRecord, RANK_IS_DUE

    def _row(self) -> ColumnElement[bool]:
        return (RankReadRecord.run_id == self.task.run_id) & (RankReadRecord.rank == self.task.rank)

    def _held(self, session: Session) -> RankReadRecord | None:
        # Whoever changes a run locks it before its ranks. The same order avoids deadlocks. Ranks share this lock.
        run = select(RunRecord.id).where(RunRecord.id == self.task.run_id)
        session.execute(run.with_for_update(read=True, key_share=True))
        return super()._held(session)
