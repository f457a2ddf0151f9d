"""The one model that every importer produces and every analysis reads.

Events are parallel columns. Text is interned: a column holds indexes into a list. -1 always means none or unknown.
Times are 64-bit nanoseconds from the first op, launch or kernel; frames and allocations can be earlier.
Indexes may be narrower, so widen them to multiply.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from backspan.model.blocks import NEVER, Census, FailedRequest, Snapshot
from backspan.model.captured import Light, Loading, Marks, Passes, Saved, Unused, WorkerMarks
from backspan.model.columns import NONE, Columns, Ints, Mask, in_slices, no_ints, pick
from backspan.model.fingerprint import Fingerprint
from backspan.model.given_peaks import GivenPeaks
from backspan.model.observed.all import Observed
from backspan.model.op_kinds import KindIndex, NameKind
from backspan.model.origin import Origin
from backspan.model.samples import Samples
from backspan.model.shapes import Shape
from backspan.model.step_load import StepLoad


class Kind(IntEnum):
    OP = 0  # An operator or a backward node, on a host thread.
    LAUNCH = 1  # A call into the device's runtime or driver.
    RANGE = 2  # A `record_function` range.
    BACKWARD_PASS = 3  # One call of the autograd engine. Only Backspan's own capture has these.
    KERNEL = 4
    COPY = 5
    FILL = 6


@dataclass
class Events(Columns):
    """Ops, launches, ranges and device work.

    They are sorted by lane and then by start, with each event before those that it contains.
    """

    kind: Ints
    name: Ints  # Indexes into `Recording.names`.
    lane: Ints  # Indexes into `Recording.lanes`.
    start_ns: Ints
    end_ns: Ints
    sequence: Ints  # The autograd sequence number.
    forward_thread: Ints  # For a backward node, torch's own id of the thread that made it.
    correlation: Ints  # An id that a launch shares with its device work.
    shape: Ints  # Indexes into `Recording.shapes`.
    args: Ints = field(default_factory=no_ints)  # Indexes into `Recording.args`.

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def on_device(self) -> Mask:
        return self.kind >= Kind.KERNEL


@dataclass
class Frames(Columns):
    """Python calls, sorted like the events. They can partly overlap ranges, so they form a separate tree."""

    name: Ints  # Indexes into `Recording.names`.
    lane: Ints
    start_ns: Ints
    end_ns: Ints


@dataclass(frozen=True)
class OpArgs:
    """The recorded arguments of an op that does work or communicates, or of any op with a call stack."""

    # These lists hold each input's sizes, its value as text if it is not a tensor, and its type.
    dims: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    types: list[Any] = field(default_factory=list)
    # The call stack's lines, innermost first. Only traces from before Python calls became events have it.
    stack: str = ""
    collective: str | None = None
    # The process group. It is the same text on all of that group's ranks.
    group: str | None = None
    group_size: int | None = None
    elements: int | None = None
    dtype: str | None = None
    strides: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class DeviceProperties:
    """What a trace says of the accelerator that did its work."""

    name: str
    # The major and minor compute version.
    version: tuple[int, int] | None = None
    # Its streaming multiprocessors or compute units.
    units: int | None = None
    memory_bytes: int | None = None
    warp_size: int | None = None


@dataclass(frozen=True)
class Lane:
    """A host thread, or a stream of a device."""

    name: str
    device: str | None = None


@dataclass
class Steps:
    """The steps that the report covers, in order, on the clock of the host thread `lane`."""

    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    lane: int = NONE
    # The profiler's own number for each step, which is the same on all ranks. It is empty if the profiler gave none.
    number: Ints = field(default_factory=no_ints)

    def __len__(self) -> int:
        return len(self.start_ns)

    def containing(self, time_ns: Ints) -> Ints:
        """Return the step that contains each time, or -1."""
        return in_slices(self._containing, time_ns)

    def _containing(self, time_ns: Ints) -> Ints:
        step = np.searchsorted(self.start_ns, time_ns, "right").astype(np.int32) - 1
        return np.where(time_ns < pick(self.end_ns, step), step, NONE)


@dataclass
class Flows(Columns):
    """The profiler's flow arrows, each from the thread of a forward op to a backward node."""

    forward_lane: Ints = field(default_factory=no_ints)
    node_lane: Ints = field(default_factory=no_ints)
    node_ns: Ints = field(default_factory=no_ints)


class WaitKind(IntEnum):
    CONTEXT = 0  # The host waits for all of a device's work.
    STREAM = 1  # The host waits for a stream.
    EVENT = 2  # The host waits for an event that was recorded on a stream, or only asks whether it has happened.
    STREAM_WAIT = 3  # A stream waits for an event that was recorded on a stream.


@dataclass
class DeviceWaits(Columns):
    """What each synchronising call waited for, in no particular order. The host call has the times."""

    kind: Ints
    correlation: Ints  # That of the host call.
    # The stream that is synchronised or that waits. Both lanes are -1 for a stream with no work in the recording.
    lane: Ints
    awaited_lane: Ints  # The stream on which the event was recorded.
    record_correlation: Ints  # That of the host call which recorded the event.


@dataclass
class Allocations(Columns):
    """Allocations and releases of memory, in order of time."""

    time_ns: Ints
    size_bytes: Ints  # Negative for a release.
    on_device: Mask
    device: Ints = field(default_factory=no_ints)
    lane: Ints = field(default_factory=no_ints)
    address: Ints = field(default_factory=no_ints)
    # The allocator's own totals after the event.
    allocated_bytes: Ints = field(default_factory=no_ints)
    reserved_bytes: Ints = field(default_factory=no_ints)
    # The index of the profiler window, each of which is one trace file. Nothing is recorded between windows.
    window: Ints = field(default_factory=no_ints)


@dataclass
class Recording:
    events: Events
    names: list[str]
    shapes: list[Shape]
    lanes: list[Lane]
    steps: Steps = field(default_factory=Steps)
    flows: Flows = field(default_factory=Flows)
    allocations: Allocations | None = None
    origin: Origin = field(default_factory=Origin)
    warnings: list[str] = field(default_factory=list)
    # The fields from here to `fingerprint` come only from Backspan's own capture.
    marks: Marks | None = None
    # Other steps of the same run, which were traced for their lines, modules, shapes and memory.
    detail: Recording | None = None
    unprofiled_us: list[float] = field(default_factory=list)
    # The sequence number at the end of each of the script's steps, recorded or not.
    step_sequences: Ints = field(default_factory=no_ints)
    sources: dict[str, str] = field(default_factory=dict)
    saved: Saved | None = None
    fingerprint: Fingerprint | None = None
    # These three come from any trace that has them.
    device: DeviceProperties | None = None
    args: list[OpArgs] = field(default_factory=list)
    frames: Frames | None = None
    # These four come only from Backspan's own capture.
    unused: Unused | None = None
    passes: Passes | None = None
    loading: Loading | None = None
    observed: Observed = field(default_factory=Observed)
    samples: Samples | None = None
    # How much more fresh memory the steps took under the profiler than without it, where that was enough to matter.
    page_fault_bytes: int = 0
    # The number of ranks or repeats in the run. Their reports are in memory together, so they share one size limit.
    processes: int = 1
    # The peaks that the user supplied. They take the place of a data sheet or of a measurement.
    given_peaks: GivenPeaks | None = None
    # These three come only from Backspan's own capture.
    load: list[StepLoad] = field(default_factory=list)
    worker_marks: WorkerMarks | None = None
    light: Light | None = None
    # Holds the importer's table of op kinds. Query it through `of_kind`.
    kind_index: KindIndex = field(default_factory=KindIndex, compare=False)
    # What the timeline calls the track of `frames`.
    frames_title: str = "Python"
    census: Census | None = None
    failed_requests: list[FailedRequest] = field(default_factory=list)
    snapshot: Snapshot | None = None
    # False for a recording of memory alone, whose one step only spans its time.
    has_steps: bool = True
    # None unless the profiler recorded synchronisations, which it does only on request.
    device_waits: DeviceWaits | None = None
    # What the host's clock read at time 0. It is None if unknown, or once time has been cut out of the recording.
    clock_start_ns: int | None = None
    # The kind of device, such as NPU or XPU, if the trace shows that it is no NVIDIA or AMD GPU.
    accelerator: str | None = None
    # Describes the events that look like a device's work, but that the importer does not know and has left out.
    unread_device_work: str | None = None

    def retime_memory(self, moved: Callable[[Ints], Ints]) -> None:
        """Move the times of all that the recording has on memory."""
        if self.allocations is not None:
            self.allocations.time_ns = moved(self.allocations.time_ns)
        if self.census:
            seen, calls = self.census.sightings, self.census.calls
            seen.seen_ns, calls.start_ns, calls.end_ns = map(moved, (seen.seen_ns, calls.start_ns, calls.end_ns))
            seen.freed_ns = np.where(seen.freed_ns == NEVER, NEVER, moved(seen.freed_ns))
        for request in self.failed_requests:
            request.time_ns = int(moved(np.array([request.time_ns]))[0])

    def of_kind(self, *kinds: NameKind) -> Mask:
        """Return, for each event, whether it has any of these kinds."""
        is_named = self.names_of_kind(*kinds)
        return is_named.take(self.events.name) if is_named.any() else np.zeros(len(self.events), np.bool_)

    def names_of_kind(self, *kinds: NameKind) -> Mask:
        """Return, for each entry of `names`, whether it has any of these kinds."""
        return self.kind_index.matching(self.names, kinds)

    def named(self, test: Callable[[str], object]) -> Mask:
        """Return, for each event, whether its name passes a test. Use `of_kind` unless one specific op is meant."""
        return self.names_that(test)[self.events.name]

    def lanes_of(self, rows: Mask) -> Mask:
        """Return, for each lane, whether any of these events is on it."""
        return np.bincount(self.events.lane[rows], minlength=len(self.lanes)) > 0

    def names_that(self, test: Callable[[str], object]) -> Mask:
        """Return, for each entry of `names`, whether it passes a test."""
        return np.fromiter(map(bool, map(test, self.names)), np.bool_, len(self.names))
