"""The SQL tables of runs."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, String, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from backspan.server.projects.tables import ProjectRecord
from backspan.server.storage.database import Base, now

RunStatus = Literal["processing", "ready", "failed"]
Diagnosed = Literal["findings", "healthy", "unknown"]


class _OfRun:
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True, sort_order=-2)


class _OfRank(_OfRun):
    # The rank is 0 if the recording names none.
    rank: Mapped[int] = mapped_column(primary_key=True, server_default="0", sort_order=-1)


class TagRecord(_OfRun, Base):
    __tablename__ = "run_tags"

    name: Mapped[str] = mapped_column(primary_key=True, index=True)


class RunRecord(Base):
    __tablename__ = "runs"
    __table_args__ = (
        Index(None, "project_id", "created_at"),
        Index("ix_runs_series", "project_id", "name", "hardware", "created_at"),
        Index("ix_runs_outdated", "status", "analysis_version"),
        Index("ix_runs_baseline", "is_baseline", "project_id", "name", "hardware"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    # Null until the file is read, if the upload gave no name.
    name: Mapped[str | None]
    filename: Mapped[str | None]
    notes: Mapped[str]
    git_commit: Mapped[str | None]
    git_branch: Mapped[str | None]
    hardware: Mapped[str | None]
    # Each series has at most one baseline.
    is_baseline: Mapped[bool] = mapped_column(server_default=false())
    status: Mapped[RunStatus] = mapped_column(String, index=True)
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    # The idempotency key: uploads with the same key make one run.
    upload_key: Mapped[str | None] = mapped_column(unique=True)
    # The figures that lists show, copied from the report.
    step_us: Mapped[float | None] = mapped_column(Double)
    unprofiled_step_us: Mapped[float | None] = mapped_column(Double)
    gradient_ratio: Mapped[float | None] = mapped_column(Double)
    costliest: Mapped[str | None]
    verdict: Mapped[Diagnosed | None] = mapped_column(String)
    # These leave out findings that are only for information.
    finding_count: Mapped[int | None]
    top_finding: Mapped[str | None]
    peak_bytes: Mapped[int | None] = mapped_column(BigInteger)
    # The warning that says how other load spoiled its times. Null if none did, or if that was not measured.
    disturbance: Mapped[str | None]
    processes: Mapped[int] = mapped_column(server_default="1")
    # The share of the file that has been read, while ingest is under way.
    progress: Mapped[float | None] = mapped_column(Double)
    analysis_version: Mapped[int] = mapped_column(server_default="1")
    # When the run's latest file arrived.
    received_at: Mapped[datetime | None] = mapped_column(default=now)
    # For ranks that are sent one by one: how many have arrived, and how many the job has.
    parts: Mapped[int] = mapped_column(server_default="0")
    world_size: Mapped[int | None]
    # Retention has dropped its files.
    is_pruned: Mapped[bool] = mapped_column(server_default=false())
    # No ingest starts before this time, which is the end of a lease or of the wait for more ranks.
    ingest_after: Mapped[datetime | None]
    ingest_token: Mapped[str | None]
    # How many ingests started and never finished, for example because the file killed the process.
    ingest_attempts: Mapped[int] = mapped_column(server_default="0")
    # Whether its files and rows are known to hold no secret. Until then they are masked each time they are shown.
    is_masked: Mapped[bool] = mapped_column(server_default=false())
    # A run that is `processing` has one while further ranks are read, or while its timeline is built.
    has_report: Mapped[bool] = mapped_column(server_default=false())
    # It rises whenever the report is replaced.
    edition: Mapped[int] = mapped_column(server_default="0")
    # The parts of the report that all ranks share.
    summary: Mapped[dict[str, Any] | None] = mapped_column(JSON, deferred=True)

    project: Mapped[ProjectRecord] = relationship(lazy="joined")
    tags: Mapped[list[TagRecord]] = relationship(
        lazy="selectin", cascade="all, delete-orphan", passive_deletes=True, order_by=TagRecord.name
    )


class PartRecord(_OfRank, Base):
    """The file of a rank that was uploaded separately."""

    __tablename__ = "parts"

    blob_id: Mapped[str]
    sha256: Mapped[str]
    size_bytes: Mapped[int] = mapped_column(BigInteger)


class RankRecord(_OfRank, Base):
    __tablename__ = "ranks"

    # The parts of the rank's report that are not tables.
    summary: Mapped[dict[str, Any]] = mapped_column(JSON)
    # The name of its events among the run's files, with no suffix. Null until its timeline is built.
    events: Mapped[str | None]


class StepRecord(_OfRank, Base):
    __tablename__ = "steps"

    profiled: Mapped[bool] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    duration_us: Mapped[float] = mapped_column(Double)


class TimingRecord(_OfRank, Base):
    """A row of one of a report's tables. Columns are named as in the report, and null where that table has none."""

    __tablename__ = "timings"

    # The table's key in the report, such as `lines`, `ops` or `phases`.
    grouping: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str | None]
    file: Mapped[str | None]
    line: Mapped[int | None]
    root: Mapped[str | None]
    path: Mapped[str | None]
    op: Mapped[str | None]
    shape: Mapped[str | None]
    calls: Mapped[float | None] = mapped_column(Double)
    forward_us: Mapped[float | None] = mapped_column(Double)
    backward_us: Mapped[float | None] = mapped_column(Double)
    us: Mapped[float | None] = mapped_column(Double)
    # The row's other fields, including its value in each step.
    details: Mapped[dict[str, Any]] = mapped_column(JSON)


class SourceFileRecord(_OfRun, Base):
    __tablename__ = "source_files"

    path: Mapped[str] = mapped_column(primary_key=True)
    text: Mapped[str]
