"""The SQL tables of jobs."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import JSON, Double, ForeignKey, String, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from backspan.remote.worker_protocol import DEFAULT_POOL
from backspan.server.projects.tables import ProjectRecord
from backspan.server.storage.database import Base, now

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled", "timed_out"]


class JobRecord(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    tags: Mapped[list[str]] = mapped_column(JSON)
    notes: Mapped[str]
    git_commit: Mapped[str | None]
    git_branch: Mapped[str | None]
    target: Mapped[str]
    is_module: Mapped[bool]
    args: Mapped[list[str]] = mapped_column(JSON)
    # Values may be secrets: only a worker is given them, and they are erased when the job ends.
    env: Mapped[dict[str, str]] = mapped_column(JSON)
    capture: Mapped[dict[str, Any]] = mapped_column(JSON)
    # The options of a bench. Null for a job that profiles.
    bench: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # These hold the types of `remote/revision_jobs.py`, and are null for other jobs.
    gate: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    bisect: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    bisection: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    decision: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # A rerun runs an edit of the code in turns with the original.
    is_rerun: Mapped[bool] = mapped_column(default=False, server_default=false())
    timeout_s: Mapped[float] = mapped_column(Double)
    pool: Mapped[str] = mapped_column(server_default=DEFAULT_POOL)
    # Null means one GPU if the worker has any.
    gpus: Mapped[int | None]
    python: Mapped[str | None]
    git_url: Mapped[str | None]
    git_revision: Mapped[str | None]
    submitted_by: Mapped[str | None]
    # The name of the worker that is running the job, or ran it last.
    worker: Mapped[str | None]
    out_of_memory: Mapped[bool] = mapped_column(server_default=false())
    status: Mapped[JobStatus] = mapped_column(String, index=True)
    # A `JobProgress`, while the job runs.
    progress: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    traceback: Mapped[str | None]
    run_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id", ondelete="SET NULL"), index=True)
    # The run of the base variant. It has no foreign key, because SQLite would rebuild the table to add one, and
    # dropping the old table would delete the jobs' logs.
    base_run_id: Mapped[str | None] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    project: Mapped[ProjectRecord] = relationship(lazy="joined")

    @property
    def against_rev(self) -> str | None:
        return self.gate["against_rev"] if self.gate else None


class BenchResultRecord(Base):
    __tablename__ = "bench_results"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    # The result as JSON, which is only ever read whole.
    document: Mapped[str]


class AttemptRecord(Base):
    __tablename__ = "attempts"

    # Only the worker that claimed the job knows this.
    token: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    worker: Mapped[str]
    # Null only in rows from earlier releases, as is `devices`.
    worker_id: Mapped[str | None]
    # Indexes into `WorkerRecord.devices`.
    devices: Mapped[list[int] | None] = mapped_column(JSON)
    # Null once the attempt is over.
    lease_until: Mapped[datetime | None] = mapped_column(index=True)
    log_length: Mapped[int] = mapped_column(default=0)

    job: Mapped[JobRecord] = relationship()


class LogChunkRecord(Base):
    __tablename__ = "log_chunks"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    text: Mapped[str]
