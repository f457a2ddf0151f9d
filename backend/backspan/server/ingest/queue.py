"""The tasks of ingest, and the order in which they are due. The database is the queue, and Celery delivers ids."""

import re
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, func, or_, select
from sqlalchemy.orm import Session

from backspan.server.ingest.tables import RankReadRecord
from backspan.server.runs.report_store import ANALYSIS_VERSION, TO_REBUILD
from backspan.server.runs.tables import RunRecord
from backspan.server.storage.database import now
from backspan.version import __version__

# A run up to this size is read in about a second. It has a process of its own, and so never waits for a large one.
SMALL_BYTES = 4 << 20
READER_VERSION = f"{__version__}+{ANALYSIS_VERSION}"
_IS_NEW = RunRecord.status == "processing"
_IS_OUTDATED = (RunRecord.status == "ready") & (RunRecord.analysis_version < ANALYSIS_VERSION) & ~RunRecord.is_pruned
_HAS_ALL_RANKS = ~exists().where(RankReadRecord.run_id == RunRecord.id, RankReadRecord.is_waiting)
RUN_IS_DUE = (_IS_NEW | _IS_OUTDATED) & _HAS_ALL_RANKS
RANK_IS_DUE = RankReadRecord.is_waiting.is_(True)


@dataclass(frozen=True)
class Task:
    """Reading one rank, or with no rank the run's next step: reading it whole, splitting it or joining it."""

    run_id: str
    rank: int | None = None

    @property
    def id(self) -> str:
        return self.run_id if self.rank is None else f"{self.run_id}:{self.rank}"

    @classmethod
    def of(cls, task_id: str) -> "Task":
        found = re.fullmatch(r"(\w+):(\d{1,9})", task_id, re.ASCII)
        return cls(found[1], int(found[2])) if found else cls(task_id)


def is_free(table: Any) -> ColumnElement[bool]:
    return or_(table.ingest_after.is_(None), table.ingest_after <= now())


def new_tasks(session: Session, limit: int, *, only_small: bool = False) -> dict[Task, int]:
    """Return the due tasks of new uploads, with the size of each one's input.

    Whole runs and joins come first, oldest first. Then come ranks, those of the run with the fewest left first.
    """
    return _tasks(session, limit, _IS_NEW & (RunRecord.size_bytes <= SMALL_BYTES) if only_small else _IS_NEW)


def outdated_tasks(session: Session, limit: int) -> dict[Task, int]:
    """Return tasks of one run: one whose timeline must be rebuilt, or else the newest that an earlier version read."""
    has_due_rank = exists().where(RankReadRecord.run_id == RunRecord.id, RANK_IS_DUE, is_free(RankReadRecord))
    due = select(RunRecord.id).where(_IS_OUTDATED, is_free(RunRecord), _HAS_ALL_RANKS | has_due_rank)
    first = session.scalar(due.order_by(RunRecord.analysis_version != TO_REBUILD, RunRecord.created_at.desc()).limit(1))
    return _tasks(session, limit, RunRecord.id == first) if first else {}


def _tasks(session: Session, limit: int, wanted: ColumnElement[bool]) -> dict[Task, int]:
    runs = select(RunRecord.id, RunRecord.size_bytes).where(wanted, _HAS_ALL_RANKS, is_free(RunRecord))
    tasks = {Task(run_id): size for run_id, size in session.execute(runs.order_by(RunRecord.created_at).limit(limit))}
    read, is_due = RankReadRecord, RANK_IS_DUE & is_free(RankReadRecord)
    by_run = select(read.run_id).join(RunRecord).where(wanted, is_due).group_by(read.run_id)
    for run_id in session.scalars(by_run.order_by(func.count(), func.min(RunRecord.created_at)).limit(limit)).all():
        if len(tasks) < limit:
            ranks = select(read.rank, read.size_bytes).where(read.run_id == run_id, is_due).order_by(read.rank)
            tasks |= {Task(run_id, rank): size for rank, size in session.execute(ranks.limit(limit - len(tasks)))}
    return tasks


def runs_being_read(session: Session) -> set[str]:
    """Return the ids of the runs that are due, or whose ranks' results are kept for a further rank to join."""
    has_reads = exists().where(RankReadRecord.run_id == RunRecord.id)
    return set(session.scalars(select(RunRecord.id).where(_IS_NEW | _IS_OUTDATED | has_reads)))


def forget_ranks(session: Session, run_id: str) -> None:
    """Cancel the tasks of the run's ranks, and forget their results. Lock the run first."""
    session.execute(delete(RankReadRecord).where(RankReadRecord.run_id == run_id))
