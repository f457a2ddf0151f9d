"""A comparison of NEW against BASE. Times are microseconds, and rows are means per profiled step."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from backspan.model.origin import Flaw

Verdict = Literal["faster", "slower", "no_change", "inconclusive"]
GradientVerdict = Literal["match", "differ", "unknown"]
WorkName = Literal["ops", "nodes", "flops", "bytes"]


@dataclass
class Side:
    name: str
    # The median step, as the run's own report quotes it.
    step_us: float
    # The mean profiled step, which the rows add up to.
    profiled_us: float
    processes: int
    peak_bytes: int | None
    hardware: str | None
    git_commit: str | None
    # Whether tracked files differed from that commit.
    git_dirty: bool | None = None
    flaw: Flaw | None = None
    # Whether `peak_bytes` includes what was allocated before the recording.
    is_whole_peak: bool | None = None
    # False for an imported Julia profile, whose times are counts of samples at an assumed rate.
    is_timed: bool = True


@dataclass
class Delta:
    base_us: float
    new_us: float
    delta_us: float
    # Whether the change is large enough to matter, and significant after correcting for the number of rows.
    significant: bool


@dataclass
class NamedChange(Delta):
    name: str


@dataclass
class Change(Delta):
    """`from_calls_us` is the change in calls at BASE's cost per call, and the rest of the change is `from_cost_us`."""

    change: Literal["added", "removed", "calls", "cost", "none"]
    forward: Delta
    backward: Delta
    # None where a run is sampled. All of the change then counts as cost.
    base_calls: float | None
    new_calls: float | None
    from_calls_us: float
    from_cost_us: float
    # The time between ops, which is a part of the change. None unless both runs have it for this table.
    python: Delta | None = field(default=None, kw_only=True)


@dataclass
class CountChange:
    """An amount of work in a step, which is counted and not timed."""

    name: WorkName
    base: float
    new: float


@dataclass
class LineChange(Change):
    """`file` and `line` are its place in NEW, or for a line that is gone its place in BASE."""

    file: str
    line: int
    function: str
    source: str | None
    base_file: str | None
    base_line: int | None
    # The counts that differ.
    work: list[CountChange] = field(default_factory=list)


@dataclass
class ModuleChange(Change):
    root: str
    path: str
    type: str


@dataclass
class OpChange(Change):
    name: str


@dataclass
class ShapeChange(Change):
    op: str
    shape: str | None


@dataclass
class MemoryChange:
    """A part of the peak: a kind, a line or a named remainder."""

    name: str
    file: str | None
    line: int | None
    source: str | None
    base_bytes: int
    new_bytes: int
    delta_bytes: int


@dataclass
class FilePair:
    """`lines` lays the two texts side by side: a line of BASE and one of NEW, either of which may be missing."""

    base: str | None
    new: str | None
    lines: list[list[int | None]]


@dataclass
class GradientDifference:
    name: str
    # The distance between the two gradients divided by the larger norm. None where only one is finite.
    error: float | None


@dataclass
class GradientCheck:
    verdict: GradientVerdict
    reason: str
    differing: list[GradientDifference]


@dataclass
class Comparison:
    # A key with a default is still always sent, so the OpenAPI schema marks it as required.
    __pydantic_config__: ClassVar = {"json_schema_serialization_defaults_required": True}

    verdict: Verdict
    ratio: float
    interval: list[float]
    # Which steps were compared, and where the interval's width comes from.
    basis: Literal["unprofiled", "profiled"]
    noise: Literal["paired repeats", "repeats", "history", "floor"]
    method: str
    # What to run next, where the verdict is inconclusive.
    advice: str | None
    base: Side
    new: Side
    gradients: GradientVerdict
    gradients_reason: str
    differing_gradients: list[GradientDifference]
    peak_delta_bytes: int | None
    warnings: list[str]
    phases: list[NamedChange]
    lines: list[LineChange]
    rest: list[NamedChange]
    modules: list[ModuleChange]
    ops: list[OpChange]
    op_rest: list[NamedChange]
    shapes: list[ShapeChange]
    kernels: list[OpChange]
    files: list[FilePair]
    # Why the machine could explain some of the difference, which the interval then allows for.
    machine: str | None = None
    # The factor by which ops that did not change moved together, if they did and the runs were not interleaved.
    common_ratio: float | None = None
    # Whether a run's steps differ in size and the two peaks are of different batches.
    are_peaks_unlike: bool = False
    memory_kinds: list[MemoryChange] = field(default_factory=list)
    memory_lines: list[MemoryChange] = field(default_factory=list)
