"""The SQL tables of watched jobs."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, String
from sqlalchemy.orm import Mapped, mapped_column, relationship

from backspan.model.watch import RankState
from backspan.server.projects.tables import ProjectRecord
from backspan.server.storage.database import Base, now


class WatchRecord(Base):
    __tablename__ = "watches"

    # A hash of the project's key and the ranks' key.
    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), index=True)
    name: Mapped[str]
    command: Mapped[list[str]] = mapped_column(JSON)
    world_size: Mapped[int | None]
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
    # The latest request for a capture.
    request: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # When to see whether an alert is due. Null if none can be.
    check_at: Mapped[datetime | None] = mapped_column(index=True)
    # Slowdowns before this step have had their alert.
    alerted_step: Mapped[int] = mapped_column(BigInteger, default=0)

    project: Mapped[ProjectRecord] = relationship(lazy="joined")


class WatchRankRecord(Base):
    """A rank's latest report."""

    __tablename__ = "watch_ranks"

    watch_id: Mapped[str] = mapped_column(ForeignKey("watches.id", ondelete="CASCADE"), primary_key=True)
    rank: Mapped[int] = mapped_column(primary_key=True)
    sequence: Mapped[int] = mapped_column(BigInteger)
    received_at: Mapped[datetime]
    # These are copied from the status, so that lists need not decode it. The state is that at `received_at`.
    state: Mapped[RankState] = mapped_column(String)
    steps: Mapped[int] = mapped_column(BigInteger)
    recent_us: Mapped[float | None] = mapped_column(Double)
    answered: Mapped[int] = mapped_column(BigInteger)
    # A `RankStatus` and a `StepHistory`, as JSON.
    status: Mapped[str] = mapped_column(deferred=True)
    history: Mapped[str] = mapped_column(deferred=True)


class WatchRunRecord(Base):
    """The run that a capture became. It may arrive before its watch, so that is no foreign key."""

    __tablename__ = "watch_runs"

    watch_id: Mapped[str] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), index=True)
