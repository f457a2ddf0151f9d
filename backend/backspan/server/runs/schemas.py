"""The requests and replies about runs."""

from datetime import datetime

from pydantic import BaseModel, Field, model_validator

from backspan.remote.fields import Input, Name, Text
from backspan.server.ingest.waiting import Waiting
from backspan.server.runs import tables
from backspan.server.runs.tables import Diagnosed, RunStatus
from backspan.server.web.fields import PROJECT_HELP, Limit, Offset, Tags

_MOST_RANKS = 100_000


class NewRun(Input):
    project: Name = Field("default", description=PROJECT_HELP)
    name: Name | None = Field(default=None, description="By default the name in the run file, or else `filename`.")
    filename: str | None = Field(default=None, max_length=1000)
    tag: Tags = Field(default_factory=list)
    notes: Text = ""
    git_commit: Name | None = Field(default=None, description="By default the one in the run file.")
    git_branch: Name | None = Field(default=None, description="By default the one in the run file.")
    hardware: Name | None = Field(default=None, description="By default the one in the file.")
    group: Name | None = Field(default=None, description="A project's uploads with one group are the ranks of one run.")
    rank: int | None = Field(default=None, ge=0, lt=_MOST_RANKS)
    world_size: int | None = Field(default=None, ge=1, le=_MOST_RANKS)
    watch: Name | None = Field(default=None, description="The key of the watched job that this is a capture of.")
    watch_step: int | None = Field(default=None, ge=0, lt=2**62, description="The capture's first step in that job.")

    @model_validator(mode="after")
    def _is_a_rank_of_its_group(self) -> "NewRun":
        if (self.group is None) != (self.rank is None) or (self.world_size and self.group is None):
            raise ValueError("give `group` and `rank` together, and `world_size` only with them")
        if self.world_size and (self.rank or 0) >= self.world_size:
            raise ValueError("`rank` counts from 0, and must be below `world_size`")
        return self


class RunFilter(BaseModel):
    q: str = Field(default="", max_length=200, description="Words in name, tags, notes, commit, branch or hardware.")
    project: str | None = None
    name: str | None = None
    tag: str | None = None
    status: RunStatus | None = None
    hardware: str | None = None
    limit: Limit = 50
    offset: Offset = 0
    branch: str | None = None
    baseline: bool = Field(default=False, description="Only runs that are pinned as their series' baseline.")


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
    has_report: bool = Field(description="It can be true while further ranks are read or the timeline is built.")
    edition: int = Field(description="It rises whenever the report is replaced, as by a late rank.")
    waiting: str | None = Field(description="While it is `processing`: what is happening, or why nothing is.")
    is_stalled: bool = Field(description="Nothing will read it until an operator acts or an outage ends.")
    progress: float | None = Field(description="While a large run is being read: the share that is done.")
    created_at: datetime
    size_bytes: int
    parts: int = Field(description="How many ranks have been sent one by one; 0 for a run that came as one file.")
    world_size: int | None = Field(description="How many ranks the job has, if they are sent one by one.")
    is_pruned: bool = Field(description="Retention has dropped its file and its timeline.")
    step_us: float | None = Field(description="The median profiled step.")
    unprofiled_step_us: float | None
    disturbance: str | None = Field(description="How other load on the machine spoiled its times, if it did.")
    gradient_ratio: float | None = Field(description="The backward phase over the forward phase.")
    costliest: str | None = Field(description="The line, or else the op, with the most backward time.")
    verdict: Diagnosed | None = Field(description="The report's `diagnosis.verdict`.")
    finding_count: int | None = Field(description="How many findings are of high or medium severity.")
    top_finding: str | None = Field(description="The title of the first of those.")

    @classmethod
    def of(cls, run: tables.RunRecord, state: Waiting) -> "Run":
        plain = {name: getattr(state if name in vars(state) else run, name) for name in cls.model_fields}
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
