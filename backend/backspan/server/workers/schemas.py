"""The replies about workers."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from backspan.remote.worker_protocol import WorkerFacts

WorkerState = Literal["idle", "busy", "offline"]


class RunningJob(BaseModel):
    id: str | None = Field(default=None, description="Null for a job of a project that the caller cannot read.")
    name: str | None = None
    devices: list[int]
    started_at: datetime | None


class Worker(WorkerFacts):
    """A registered worker, and the jobs that it is running."""

    id: str
    state: WorkerState
    seen_at: datetime
    why_offline: str | None
    token_id: str | None = Field(description="The API token that it uses. Only administrators are told.")
    jobs: list[RunningJob]
