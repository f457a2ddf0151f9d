"""The requests and replies about projects."""

from datetime import datetime

from pydantic import BaseModel, Field

from backspan.remote.fields import Input, Name


class NewProject(Input):
    name: Name


class Project(BaseModel):
    name: str
    former_names: list[str]
    runs: int
    latest_run_at: datetime | None
    jobs: int
    active_jobs: int = Field(description="The jobs that are queued or running.")
