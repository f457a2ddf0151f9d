"""The messages between a worker and the server. Both sides import them from here.

A worker registers, and repeats that while it runs. It claims a job, which starts an attempt. It then sends heartbeats,
uploads the job's run, and finishes the attempt with a result. `WorkerClient` makes these requests.

Both sides must run the same version of Backspan, so a message may change freely between releases. Only `WorkerFacts`
must stay readable across versions, since it is how the server finds out that a worker's version differs.
"""

from dataclasses import fields
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt

from backspan.bench.request import DEFAULT_BUDGET_S, BenchOptions
from backspan.capture.options import COMPILED_LINES_VARIABLES, Options, RecordingKind, StepOn, Target, package_names
from backspan.errors import InputError
from backspan.launch.repeats import MAX_REPEATS
from backspan.remote.fields import Input, Name, Text
from backspan.remote.job_progress import JobProgress
from backspan.remote.revision_jobs import Bisection, BisectSettings, Decision, GateSettings

DEFAULT_POOL = "default"
AttemptStatus = Literal["succeeded", "failed", "cancelled", "timed_out", "lost", "returned"]
_Count = Annotated[int, Field(ge=0, le=1_000_000)]
_PositiveCount = Annotated[int, Field(ge=1, le=1_000_000)]


def _packages(names: list[str]) -> list[str]:
    try:
        return list(package_names(names))
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from None


class Capture(Input):
    """A job's capture options, which match those of `backspan run`."""

    warmup: _Count = Options.warmup
    baseline: _Count = Options.baseline
    steps: _PositiveCount | None = None
    detail: _PositiveCount | None = None
    step_on: StepOn | None = None
    recording: RecordingKind = Options.recording
    patience_s: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = Field(
        default=None, description="How long to wait for a step before stopping with what was recorded."
    )
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = 0
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] | None = None
    against: Text | None = Field(default=None, description="A base variant among the job's files, with its arguments.")
    packages: Annotated[list[Name], Field(max_length=100), AfterValidator(_packages)] | None = Field(
        default=None, description="The installed packages whose lines count. By default all do."
    )
    run_exit_handlers: bool = Field(
        default=False, description="Let the stopped script run its `except` and `finally` blocks and exit handlers."
    )
    checkpoint: Annotated[list[Name], Field(max_length=2000)] = Field(
        default=[], description="The modules to run under activation checkpointing."
    )
    compiled_lines: bool = Field(default=False, description="Charge torch.compile's kernels to their source lines.")
    keep_source: bool = Field(default=True, description="Whether the run holds the text of its source files.")

    def options(self) -> Options:
        """Return the part that the captured process itself needs."""
        return Options(**self.model_dump(include={field.name for field in fields(Options)}))

    def variables(self) -> dict[str, str]:
        """Return the variables that these options set in the captured process."""
        return COMPILED_LINES_VARIABLES if self.compiled_lines else {}


class BenchSettings(Input):
    """A bench job's options, which match those of `backspan bench`."""

    sweep: Annotated[str, Field(max_length=1000)] | None = Field(
        default=None, description="An argument of FUNCTION: `n`, `n=64..4096` or `n=100,200,400`."
    )
    skip: list[Name] = Field(default_factory=list, max_length=10, description="Any of `forward`, `bf16`, `compile`.")
    budget_s: float = DEFAULT_BUDGET_S
    memory_gib: float | None = None

    def options(self) -> BenchOptions:
        return BenchOptions(**self.model_dump())


class Device(BaseModel):
    name: Name
    memory_bytes: int | None = Field(default=None, ge=0, lt=2**53)


class WorkerFacts(BaseModel):
    """A worker's description of itself. Unknown fields are ignored, so that a newer worker can be told its version."""

    name: Name
    host: Name
    pool: Name = DEFAULT_POOL
    devices: list[Device] = Field(default_factory=list, max_length=1024)
    versions: dict[Name, Name] = Field(
        default_factory=dict, max_length=50, description="By program. That of `backspan` must be the server's."
    )
    is_local: bool = False
    problem: Text | None = Field(default=None, description="Why it cannot take jobs.")


class Registration(BaseModel):
    lease_s: float = Field(description="A worker that is silent for this long is offline.")
    # A server from before this field accepts workers of any version. The missing field makes the worker notice.
    version: str = Field(description="The server's version of Backspan.")
    beacon: str | None = Field(default=None, description="A list that the server keeps in its Redis database.")


class ClaimRequest(Input):
    worker_id: Name = Field(description="The id under which the worker has registered.")


class Claim(BaseModel):
    """All that a worker needs to run one attempt at a job."""

    attempt: str = Field(description="The token in the attempt's routes.")
    lease_s: float
    target: str
    is_module: bool
    args: list[str]
    env: dict[str, str]
    timeout_s: float
    capture: Capture
    bench: BenchSettings | None
    gate: GateSettings | None
    bisect: BisectSettings | None
    bisection: Bisection | None = Field(description="What earlier attempts at the bisect have found.")
    is_rerun: bool = Field(description="Whether the job runs the two variants of `/attempts/{token}/edits` in turns.")
    gpus: int | None
    devices: list[int] = Field(description="The job's GPUs, as indexes into the worker's `devices`.")
    python: str | None
    git_url: str | None
    git_revision: str | None

    @property
    def against_rev(self) -> str | None:
        return self.gate.against_rev if self.gate else None

    def parsed_target(self) -> Target:
        return Target.parse(self.target, self.args, is_module=self.is_module)


class Heartbeat(Input):
    log_offset: NonNegativeInt = Field(0, lt=2**30, description="Characters of the log that come before `log`.")
    log: str = ""
    progress: JobProgress | None = None
    bisection: Bisection | None = None


class HeartbeatReply(BaseModel):
    cancel: bool


class Result(Input):
    status: AttemptStatus = Field(
        description="The last two requeue the job: `returned` always, `lost` up to the limit on attempts."
    )
    error: str | None = None
    traceback: str | None = None
    out_of_memory: bool = False
    decision: Decision | None = None


class RunState(BaseModel):
    """The fields of an uploaded run that its worker reads."""

    status: Literal["processing", "ready", "failed"]
    error: str | None
    waiting: str | None = None
    is_stalled: bool = False
