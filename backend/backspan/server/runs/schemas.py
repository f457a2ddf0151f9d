"""The requests and replies about runs."""

from datetime import datetime

from pydantic import BaseModel, Field

from backspan.server.fields import Input, Name, Tags, Text
from backspan.server.runs import tables
from backspan.server.runs.tables import RunStatus


class NewRun(Input):
    project: Name = "default"
    name: Name | None = Field(default=None, description="By default the name in the run file, or else `filename`.")
    filename: str | None = Field(default=None, max_length=1000)
    tag: Tags = Field(default_factory=list)
    notes: Text = ""
    git_commit: Name | None = Field(default=None, description="By default the one in the run file.")
    git_branch: Name | None = Field(default=None, description="By default the one in the run file.")
    hardware: Name | None = Field(default=None, description="By default the one in the file.")


class RunChanges(Input):
    project: Name | None = None
    name: Name | None = None
    tags: Tags | None = None
    notes: Text | None = None


class Run(BaseModel):
    id: str
    project: str
    name: str
    tags: list[str]
    notes: str
    git_commit: str | None
    git_branch: str | None
    hardware: str | None
    is_baseline: bool
    processes: int
    status: RunStatus
    error: str | None
    progress: float | None = Field(description="While a large file is being read: the share that is done.")
    created_at: datetime
    size_bytes: int
    step_us: float | None = Field(description="The median profiled step.")
    unprofiled_step_us: float | None
    gradient_ratio: float | None = Field(description="The backward phase over the forward phase.")
    costliest: str | None = Field(description="The line, or else the op, with the most backward time.")

    @classmethod
    def of(cls, run: tables.Run) -> "Run":
        plain = {name: getattr(run, name) for name in cls.model_fields}
        name = run.name or run.filename or "unnamed"
        return cls(**{**plain, "project": run.project.name, "name": name, "tags": [tag.name for tag in run.tags]})


class Facets(BaseModel):
    """The values that lists can be filtered by."""

    projects: list[str]
    tags: list[str]
    hardware: list[str]


class SourceFile(BaseModel):
    path: str
    text: str
