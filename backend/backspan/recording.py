"""The one model that every importer produces and every analysis reads.

Events are parallel columns. Text is interned: a column holds indexes into a list. -1 always means none or unknown.
Times are nanoseconds from the start of the recording.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
_Columns = TypeVar("_Columns", bound="Columns")

NONE = -1


def no_ints() -> Ints:
    return np.empty(0, np.int64)


def pick(values: NDArray[Any], index: Ints, missing: Any = NONE) -> NDArray[Any]:
    """`values[index]`, with `missing` where the index is -1."""
    return np.append(values, np.array([missing], values.dtype))[index]


class Kind(IntEnum):
    OP = 0  # An operator or a backward node, on a host thread.
    LAUNCH = 1  # A call into the device's runtime or driver.
    RANGE = 2  # A `record_function` range.
    BACKWARD_PASS = 3  # One call of the autograd engine. Only Backspan's own capture has these.
    KERNEL = 4
    COPY = 5
    FILL = 6


class Columns:
    """A dataclass whose fields are all parallel arrays."""

    def select(self: _Columns, rows: Ints | Mask) -> _Columns:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls: type[_Columns], parts: list[_Columns]) -> _Columns:
        return cls(*(np.concatenate(columns) for columns in zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass
class Events(Columns):
    """Sorted by lane, then by start, with an event before those that it contains."""

    kind: Ints
    name: Ints  # Into `Recording.names`.
    lane: Ints  # Into `Recording.lanes`.
    start_ns: Ints
    end_ns: Ints
    sequence: Ints  # The autograd sequence number.
    forward_thread: Ints  # On a backward node: torch's own id of the thread that made it.
    correlation: Ints  # Shared by a launch and its device work.
    shape: Ints  # Into `Recording.shapes`.

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def on_device(self) -> Mask:
        return self.kind >= Kind.KERNEL


@dataclass(frozen=True)
class Lane:
    """A host thread, or a stream of a device."""

    name: str
    device: str | None = None


@dataclass
class Steps:
    """The steps that count, in order, as the host thread `lane` ran them."""

    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    lane: int = NONE

    def __len__(self) -> int:
        return len(self.start_ns)

    def containing(self, time_ns: Ints) -> Ints:
        step = np.searchsorted(self.start_ns, time_ns, "right") - 1
        return np.where(time_ns < pick(self.end_ns, step), step, NONE)


@dataclass
class Flows:
    """Arrows from a forward op's thread to a backward node."""

    forward_lane: Ints = field(default_factory=no_ints)
    node_lane: Ints = field(default_factory=no_ints)
    node_ns: Ints = field(default_factory=no_ints)


@dataclass
class Allocations:
    time_ns: Ints
    size_bytes: Ints  # Negative for a release.
    on_device: Mask


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class ModuleName:
    root: str  # Tells apart several outermost modules.
    path: str  # As in the root's `named_modules()`.
    type: str


@dataclass
class Marks:
    """From each time on, the steps' thread was at this line and in this module."""

    time_ns: Ints
    site: Ints  # Into `sites`.
    module: Ints  # Into `modules`.
    sites: list[Site]
    modules: list[ModuleName]

    def at(self, time_ns: Ints) -> Ints:
        return np.searchsorted(self.time_ns, time_ns, "right") - 1


@dataclass
class Origin:
    """What a file says about the run."""

    name: str | None = None
    command: list[str] | None = None
    hardware: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    git_dirty: bool | None = None
    step_on: str | None = None


@dataclass
class Recording:
    events: Events
    names: list[str]
    shapes: list[str]
    lanes: list[Lane]
    steps: Steps = field(default_factory=Steps)
    flows: Flows = field(default_factory=Flows)
    allocations: Allocations | None = None
    origin: Origin = field(default_factory=Origin)
    warnings: list[str] = field(default_factory=list)
    # The rest comes from Backspan's own capture.
    marks: Marks | None = None
    # Other steps of the same run, traced for their lines, modules, shapes and memory.
    detail: Recording | None = None
    unprofiled_us: list[float] = field(default_factory=list)
    # The sequence number at the end of each of the script's steps, recorded or not.
    step_sequences: Ints = field(default_factory=no_ints)
    sources: dict[str, str] = field(default_factory=dict)

    def named(self, test: Callable[[str], object]) -> Mask:
        """The events whose name passes a test, which runs once for each distinct name."""
        return np.array([bool(test(name)) for name in self.names], np.bool_)[self.events.name]


# The name of a BACKWARD_PASS event whose own work was recorded for a later pass.
GRAPH_MAKING_PASS = "backward (create_graph)"
NODE_WRAPPER_PREFIX = "autograd::engine::evaluate_function: "
