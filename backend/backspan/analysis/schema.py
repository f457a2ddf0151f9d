"""The report. docs/reports.md explains it. Times are microseconds, and rows are means per profiled step."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Timing:
    """The `steps_us` lists hold the value in each step."""

    calls: float
    forward_us: float
    backward_us: float
    forward_steps_us: list[float]
    backward_steps_us: list[float]


@dataclass
class LineRow(Timing):
    file: str
    line: int
    function: str
    source: str | None
    allocated_bytes: int | None


@dataclass
class OpRow(Timing):
    name: str


@dataclass
class ShapeRow(Timing):
    """One op with one set of input shapes on one line."""

    file: str | None
    line: int | None
    op: str
    shape: str | None


@dataclass
class TreeTiming(Timing):
    """The times include those of the rows below in the tree. The `self` times do not, and add up to the step."""

    self_forward_us: float
    self_backward_us: float


@dataclass
class ModuleRow(TreeTiming):
    root: str
    path: str
    type: str


@dataclass
class RangeRow(TreeTiming):
    name: str
    # The enclosing ranges, outermost first.
    within: list[str]


@dataclass
class NamedTime:
    name: str
    us: float
    steps_us: list[float]


@dataclass
class StepTimes:
    count: int
    mean_us: float
    median_us: float
    each_us: list[float]
    unprofiled_median_us: float | None
    unprofiled_us: list[float]
    # Whether the profiled steps ran under line tracing, which slows the host.
    traced: bool


@dataclass
class Totals:
    """Over the whole recording. None where that kind of activity was not recorded."""

    kernel_count: int | None
    kernel_us: float | None
    device_busy_us: float | None
    backward_host_us: float | None
    backward_device_us: float | None
    linked_share: float | None


@dataclass
class GradientCost:
    """The backward phase over the forward phase, and the backward nodes that run in a step."""

    ratio: float | None
    nodes: float | None


@dataclass
class Provenance:
    command: list[str] | None
    hardware: str | None
    environment: dict[str, str]
    git_commit: str | None
    git_dirty: bool | None
    step_on: str | None


@dataclass
class Summary:
    clock: Literal["host", "device"]
    attribution: Literal["line", "function", "op"]
    steps: StepTimes
    phases: list[NamedTime]
    gradient: GradientCost
    totals: Totals
    provenance: Provenance
    warnings: list[str]


@dataclass
class Tables:
    """Each table adds up to the step together with its rest. `rest` belongs to `lines`, `op_rest` to `shapes` too."""

    lines: list[LineRow]
    rest: list[NamedTime]
    modules: list[ModuleRow]
    module_rest: list[NamedTime]
    ops: list[OpRow]
    op_rest: list[NamedTime]
    shapes: list[ShapeRow]
    ranges: list[RangeRow]
    range_rest: list[NamedTime]


@dataclass
class Report(Tables, Summary):
    pass
