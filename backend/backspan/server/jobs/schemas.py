"""The requests and replies about jobs."""

from datetime import datetime
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Base64Bytes, BaseModel, Field, model_validator

from backspan.masking.commands import mask_command, mask_word
from backspan.remote.fields import Input, Name, Revision, Text, no_option
from backspan.remote.job_progress import JobProgress
from backspan.remote.revision_jobs import Bisection, BisectSettings, Decision, GateSettings
from backspan.remote.worker_protocol import DEFAULT_POOL, BenchSettings, Capture
from backspan.server.jobs import secrets, tables
from backspan.server.jobs.secrets import mask_output
from backspan.server.jobs.tables import JobStatus
from backspan.server.web.fields import PROJECT_HELP, Tags


def _variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("a variable's name cannot hold '='")
    return name


def _git_url(url: str) -> str:
    address = urlsplit(no_option(url))
    if address.password or (address.username and address.scheme in ("http", "https")):
        raise ValueError("holds credentials; give them to the worker's git instead")
    if not url.isprintable():
        raise ValueError("must not hold control characters")
    return url


# These fields of a request are stored as files, and not in the job's row.
CODE_FIELDS = {"script", "archive", "base_archive"}
LONGEST_TIMEOUT_S = 7 * 86_400
# A bisect may take this many times as long as another job. That allows for a thousand commits, of which some are
# skipped, with two variants each.
BISECT_FACTOR = 40
Variables = Annotated[dict[Annotated[Name, AfterValidator(_variable_name)], Text], Field(max_length=200)]


class NewJob(Input):
    target: Name = Field("train.py", description="A file, FILE:FUNCTION, or with `is_module` a module.")
    is_module: bool = False
    script: str | None = Field(
        default=None, max_length=5_000_000, description="The target file's text. Give this, `archive` or `git_url`."
    )
    archive: Base64Bytes | None = Field(default=None, description="A folder, as a zip file in base64.")
    base_archive: Base64Bytes | None = Field(default=None, description="For a `gate`, that folder at its base.")
    git_url: Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_git_url)] | None = Field(
        default=None, description="A repository that the worker can clone."
    )
    git_revision: Revision | None = Field(
        default=None, description="A branch, tag or commit. By default the repository's HEAD."
    )
    pool: Name = DEFAULT_POOL
    gpus: int | None = Field(default=None, ge=0, le=1024, description="By default one, on a worker that has any.")
    python: Name | None = Field(default=None, description="An interpreter on the worker. By default the worker's.")
    args: list[Text] = Field(default_factory=list, max_length=1000)
    env: Variables = Field(default_factory=dict)
    timeout_s: float = Field(
        default=600,
        gt=0,
        le=LONGEST_TIMEOUT_S,
        description="By default a gate also gets its time budget, and a bisect more.",
    )
    capture: Capture = Field(default_factory=Capture)
    bench: BenchSettings | None = Field(default=None, description="Time the strategies of FILE:FUNCTION; make no run.")
    gate: GateSettings | None = Field(default=None, description="Run in turns with another revision, and judge.")
    bisect: BisectSettings | None = Field(default=None, description="Find the first slow commit of `git_url`.")
    project: Name = Field("default", description=PROJECT_HELP)
    name: Name | None = None
    tags: Tags = Field(default_factory=list)
    notes: Text = ""
    git_commit: Name | None = None
    git_branch: Name | None = None

    @model_validator(mode="after")
    def _fit_timeout(self) -> "NewJob":
        if "timeout_s" not in self.model_fields_set and (settings := self.gate or self.bisect):
            one_s = self.timeout_s + (settings.time_budget_s or 0)
            self.timeout_s = min(one_s * (BISECT_FACTOR if self.bisect else 1), LONGEST_TIMEOUT_S)
        return self

    @classmethod
    def like(cls, job: tables.JobRecord) -> "NewJob":
        """Return a request with all of a stored job's options, but without its code, its variables or its secrets.

        Whatever runs a job again starts from this, so that it keeps every option that it does not replace.
        """
        names = cls.model_fields.keys() - CODE_FIELDS
        stored = {name: getattr(job, name) for name in names} | secrets.without_secrets(secrets.row_of(job))
        # A masked URL would not pass as a request's, and the other values were checked when they were stored.
        checked = cls.model_validate(stored | {"project": job.project.name, "env": {}, "git_url": None})
        return checked.model_copy(update={"git_url": stored["git_url"]})


class Job(BaseModel):
    id: str
    project: str
    name: str
    target: str
    is_module: bool
    args: list[str]
    env_names: list[str]
    bench: BenchSettings | None
    gate: GateSettings | None
    bisect: BisectSettings | None
    bisection: Bisection | None = Field(description="What a bisect has found so far.")
    decision: Decision | None = Field(description="What a gate or a bisect came to.")
    timeout_s: float
    pool: str
    gpus: int | None
    python: str | None
    git_url: str | None
    git_revision: str | None
    submitted_by: str | None
    worker: str | None
    status: JobStatus
    waiting: str | None = Field(description="Why a queued job has not started.")
    progress: JobProgress | None = Field(description="How far a running job has come.")
    progress_text: str | None = Field(description="The same in words.")
    out_of_memory: bool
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
    def of(cls, job: tables.JobRecord, waiting: str | None = None) -> "Job":
        derived = {"project": job.project.name, "env_names": sorted(job.env), "waiting": waiting}
        derived["progress_text"] = JobProgress(**job.progress).sentence() if job.progress else None
        derived |= {"args": mask_command(job.args), "git_url": job.git_url and mask_word(job.git_url)}
        derived |= {name: (text := getattr(job, name)) and mask_output(job, text) for name in ("error", "traceback")}
        return cls.model_validate({name: getattr(job, name) for name in cls.model_fields.keys() - derived} | derived)


class Log(BaseModel):
    text: str
    cursor: int = Field(description="Pass this as `after` to get what follows.")
