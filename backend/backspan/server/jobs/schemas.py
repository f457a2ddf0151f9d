"""The requests and replies about jobs."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Base64Bytes, BaseModel, Field, NonNegativeInt

from backspan.capture.options import Options, StepOn
from backspan.repeats import MAX_REPEATS
from backspan.server.fields import Input, Name, Tags, Text
from backspan.server.jobs import tables
from backspan.server.jobs.tables import JobStatus


def _variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("a variable's name cannot hold '='")
    return name


_Count = Annotated[int, Field(ge=0, le=1_000_000)]
_PositiveCount = Annotated[int, Field(ge=1, le=1_000_000)]


class Capture(Input):
    """As the options of `backspan run`."""

    warmup: _Count = Options.warmup
    baseline: _Count = Options.baseline
    steps: _PositiveCount | None = None
    detail: _PositiveCount | None = None
    step_on: StepOn | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = 0
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] | None = None
    against: Text | None = Field(default=None, description="A base variant among the job's files, with its arguments.")


class NewJob(Input):
    target: Name = Field("train.py", description="A file, FILE:FUNCTION, or with `is_module` a module.")
    is_module: bool = False
    script: str | None = Field(
        None, max_length=5_000_000, description="The target file's text. Give this or `archive`."
    )
    archive: Base64Bytes | None = Field(None, description="A folder, as a zip file in base64.")
    args: list[Text] = Field(default_factory=list, max_length=1000)
    env: dict[Annotated[Name, AfterValidator(_variable_name)], Text] = Field(default_factory=dict, max_length=200)
    timeout_s: float = Field(600, gt=0, le=7 * 86_400)
    capture: Capture = Field(default_factory=Capture)
    project: Name = "default"
    name: Name | None = None
    tags: Tags = Field(default_factory=list)
    notes: Text = ""
    git_commit: Name | None = None
    git_branch: Name | None = None


class Job(BaseModel):
    id: str
    project: str
    name: str
    target: str
    is_module: bool
    args: list[str]
    env_names: list[str]
    timeout_s: float
    status: JobStatus
    cancel_requested: bool
    attempts: int
    error: str | None
    traceback: str | None
    run_id: str | None
    base_run_id: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: tables.Job) -> "Job":
        derived = {"project": job.project.name, "env_names": sorted(job.env)}
        return cls.model_validate({name: getattr(job, name) for name in cls.model_fields.keys() - derived} | derived)


class Log(BaseModel):
    text: str
    cursor: int = Field(description="Pass this as `after` to get what follows.")


class ClaimRequest(Input):
    worker: Name


class Claim(BaseModel):
    attempt: str
    lease_s: float
    target: str
    is_module: bool
    args: list[str]
    env: dict[str, str]
    timeout_s: float
    capture: Capture


class Heartbeat(Input):
    log_offset: NonNegativeInt = Field(0, description="Characters of the log that come before `log`.")
    log: str = ""


class HeartbeatReply(BaseModel):
    cancel: bool


class Result(Input):
    status: Literal["succeeded", "failed", "cancelled", "timed_out", "lost", "returned"] = Field(
        description="The last two requeue the job: `returned` always, `lost` up to the limit on attempts."
    )
    error: str | None = None
    traceback: str | None = None
