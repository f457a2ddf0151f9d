"""What a watched rank reports, and the summary of a watched job. Times are microseconds unless a name says otherwise.

A report is a rank's whole history, at a bounded size. So any one that arrives makes up for all that were lost.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

CaptureReason = Literal["scheduled", "requested", "slower"]
Ending = Literal["ended", "failed", "interrupted", "killed"]
# A silent rank reports but ends no step. A lost one has ceased to report.
RankState = Literal["running", "silent", "lost", "ended", "failed", "interrupted", "killed"]
REPORT_INTERVAL_S = 2.0


class _Message:
    # A key with a default is still always sent, so the OpenAPI schema marks it as required.
    __pydantic_config__: ClassVar = {"json_schema_serialization_defaults_required": True, "allow_inf_nan": False}


@dataclass(frozen=True)
class CodePlace(_Message):
    file: str
    line: int
    function: str
    source: str | None = None
    # Whether the file belongs to an installed package, or to Python.
    is_library: bool = False


@dataclass(frozen=True)
class StepRange(_Message):
    """Consecutive steps. The times leave out the job's first step and captured ones, and are None if that is all."""

    first_step: int
    count: int
    mean_us: float | None
    p10_us: float | None
    median_us: float | None
    p90_us: float | None
    max_us: float | None
    # The least that any of the steps ended with.
    resident_bytes: int | None
    device_bytes: int | None


@dataclass
class WatchFinding(_Message):
    """`recoverable_us` is of the mean step, and `share` is its part of that step."""

    kind: str
    severity: Literal["high", "medium", "info"]
    title: str
    evidence: list[str]
    advice: str
    file: str | None = None
    line: int | None = None
    function: str | None = None
    source: str | None = None
    recoverable_us: float | None = None
    share: float | None = None
    ranks: list[int] = field(default_factory=list)
    # Whether the time passed where a rank waits for others, so that another rank's finding may be its cause.
    may_be_waiting: bool = False

    def at(self, place: CodePlace | None) -> "WatchFinding":
        if place:
            self.file, self.line, self.function, self.source = place.file, place.line, place.function, place.source
        return self


@dataclass
class Slowdown(_Message):
    step: int
    before_us: float
    after_us: float
    place: CodePlace | None
    may_be_waiting: bool = False
    # The rank that `place` is of, in a job's summary.
    rank: int | None = None


@dataclass
class CaptureNote(_Message):
    step: int
    reason: CaptureReason
    outcome: Literal["running", "taken", "lost"]
    problem: str | None = None
    # For a capture of a slower step: the step of the last capture before the slowdown.
    base_step: int | None = None


@dataclass
class CaptureRequest(_Message):
    # A job's requests count from 1.
    number: int
    # None means the next step, in a job of one process.
    step: int | None
    reason: CaptureReason


@dataclass
class OwnTime(_Message):
    """The part of some steps that a rank spent outside backward passes and collectives, by samples of its stack."""

    first_step: int
    count: int
    samples: int
    share: float
    mean_step_us: float


@dataclass
class LineTime(_Message):
    place: CodePlace
    us: float


@dataclass
class RankStatus(_Message):
    rank: int
    host: str
    pid: int
    steps: StepRange
    # The median of the latest steps.
    recent_us: float | None
    elapsed_s: float
    # The time since a step last ended, and the longest step so far.
    stepless_s: float
    longest_s: float
    # The training thread's frames, outermost first. After an error, they are that error's.
    stack: list[CodePlace]
    resident_bytes: int | None
    device_bytes: int | None
    own_time: list[OwnTime]
    own_lines: list[LineTime]
    findings: list[WatchFinding]
    warnings: list[str]
    slowdowns: list[Slowdown]
    captures: list[CaptureNote] = field(default_factory=list)
    # The capture that this rank would like all ranks to take, and the number of the last request that it dealt with.
    wants: CaptureReason | None = None
    answered: int = 0
    ending: Ending | None = None


@dataclass
class StepHistory(_Message):
    whole: list[StepRange]
    recent: list[StepRange]


@dataclass
class RankReport(_Message):
    # All ranks of one launch have the same key.
    key: str
    name: str
    command: list[str]
    world_size: int | None
    # A rank's reports count from 1, so that a late one does not replace a newer one.
    sequence: int
    status: RankStatus
    history: StepHistory


@dataclass
class RankSummary(_Message):
    rank: int
    host: str
    pid: int
    state: RankState
    steps: int
    recent_us: float | None
    # How much longer it works by itself in a step than the median of the other ranks. None with no others.
    lag_us: float | None
    stepless_s: float
    resident_bytes: int | None
    device_bytes: int | None
    # Only a rank that is silent, lost, killed or failed has one.
    stack: list[CodePlace]
    # Whether it was last seen in a collective or a backward pass, in a job of several ranks.
    may_be_waiting: bool


@dataclass
class JobCapture(_Message):
    step: int
    # Why it was taken, and by how many ranks. They forget both of an old capture.
    reason: CaptureReason | None
    ranks: int | None
    is_running: bool
    problem: str | None
    base_step: int | None
    # Where it is kept: a run on the service, or a local file.
    run_id: str | None = None
    file: str | None = None


@dataclass
class JobSummary(_Message):
    name: str
    state: RankState
    # These are the steps of the rank that has taken the most.
    steps: StepRange
    elapsed_s: float | None
    findings: list[WatchFinding]
    slowdowns: list[Slowdown]
    captures: list[JobCapture]
    ranks: list[RankSummary]
    warnings: list[str]
