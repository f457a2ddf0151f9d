"""What a PyTorch capture hands to the writer.

The fields of the classes before `LabelTable` are JSON keys or positions in the file.
`torch_reader` has the limits on their values.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from backspan.model.fingerprint import Fingerprint
from backspan.model.observed.all import Observed
from backspan.model.step_load import StepLoad

# Writes a Chrome trace to the given path.
Export = Callable[[Path], None]
# For each saved storage: the sequence number of the first node that saves it, its bytes, and whether it is on a device.
SavedStorages = list[tuple[int, int, bool]]
# Takes the place of the bytes for a node that does not expose what it saves.
UNKNOWN_BYTES = -1


@dataclass(frozen=True)
class PassTimes:
    """The median times of a function workload, measured with no profiler."""

    # None if the function cannot run under `torch.no_grad`.
    function_us: float | None
    forward_us: float
    backward_us: float


@dataclass(frozen=True)
class LoaderWaits:
    """The mean step time, and the mean wait for a batch, once a loader's prefetch queue has drained."""

    workers: int
    steps: int
    step_us: float
    wait_us: float
    # The time in which its workers together make a step's batches. None if they could not be timed.
    supply_us: float | None = None


@dataclass(frozen=True)
class UnusedLeaves:
    """The leaf tensors whose gradients are computed and never used."""

    tensors: int
    elements: int
    # The elements of all leaves that got a gradient.
    all_elements: int
    # Each affected node's sequence number, and the share of its work that serves only unused leaves.
    nodes: list[tuple[int, float]]


@dataclass(frozen=True)
class ModulePath:
    """Identifies a module. `root` names the outermost module, and `path` is as in that one's `named_modules()`."""

    root: str
    path: str
    type: str


@dataclass(frozen=True)
class LabelLine:
    file: str
    line: int
    function: str
    # For a line of an installed package, the program's own line that led to it.
    caller: "LabelLine | None" = None


@dataclass(frozen=True)
class GitState:
    commit: str | None
    dirty: bool


class NotedStorage(NamedTuple):
    """A time is a mark and the nanoseconds since it. `model/blocks.py` explains the other fields, and -1 is none."""

    device: int
    address: int
    size_bytes: int
    kind: int
    module: int
    first_node: int
    last_node: int
    seen_mark: int
    seen_ns: int
    freed_mark: int
    freed_ns: int


class NotedCall(NamedTuple):
    module: int
    start_mark: int
    start_ns: int
    end_mark: int
    end_ns: int
    first_node: int
    last_node: int
    changes_input: bool
    inputs: list[int]


@dataclass(frozen=True)
class CensusNotes:
    """What the storages of the detail steps were for, and the calls of modules."""

    storages: list[NotedStorage]
    calls: list[NotedCall]
    batch_size: int | None
    optimizer: str | None


@dataclass(frozen=True)
class LabelTable:
    """Says which line and module were running from each mark of the detail trace to the next."""

    # Each label is a line and an index into `modules`.
    labels: list[tuple[LabelLine | None, int | None]]
    modules: list[ModulePath]
    # For each mark, an index into `labels`, or -1.
    marks: list[int]
    # For each mark, the time until the next that the tracer itself took, and how many events it handled.
    tracing_ns: list[int] = field(default_factory=list)
    trace_events: list[int] = field(default_factory=list)
    # For each other thread that was traced, the same as `marks`.
    thread_marks: list[list[int]] = field(default_factory=list)
    census: CensusNotes | None = None


@dataclass(frozen=True)
class MarkedTrace:
    export: Export
    # The first and last mark of each step.
    steps: list[tuple[int, int]]


@dataclass(frozen=True)
class LightNodes:
    """The backward nodes of a light recording, in the order in which they ran."""

    start_ns: "array[int]" = field(default_factory=lambda: array("q"))
    # It is -1 for the node of a leaf.
    sequence: "array[int]" = field(default_factory=lambda: array("q"))
    # Indexes into the names, and into the shapes or -1.
    name: "array[int]" = field(default_factory=lambda: array("i"))
    gradient_shape: "array[int]" = field(default_factory=lambda: array("i"))
    input_shape: "array[int]" = field(default_factory=lambda: array("i"))
    # It is 1 if the engine added one of the node's gradients to that of an earlier node.
    adds: "array[int]" = field(default_factory=lambda: array("b"))


@dataclass(frozen=True)
class LightTrace:
    """A recording that takes the place of the detail trace. Its times leave out the capture's own work."""

    # The first and last mark of each step.
    steps: list[tuple[int, int]]
    # The time and the thread's sequence number at each mark.
    mark_ns: Sequence[int]
    mark_sequence: Sequence[int]
    # The name and the first and last mark of each range and backward pass.
    ranges: list[tuple[str, int, int]]
    nodes: LightNodes
    names: list[str]
    # Each shape has the sizes of a few tensors.
    shapes: list[tuple[tuple[int, ...], ...]]
    # Whether the ops ran on a GPU, so that their times are those of launching them.
    on_device: bool


@dataclass(frozen=True, kw_only=True)
class RunContents:
    name: str
    command: list[str]
    step_on: str | None
    hardware: str
    environment: dict[str, str]
    git: GitState | None
    branch: str | None
    seed: int | None
    packages: Sequence[str] | None
    warnings: list[str]
    # Maps a source file's name to its text.
    sources: dict[str, str]
    installed_sources: list[str]
    profiled: MarkedTrace | None
    detail: MarkedTrace | None
    light: LightTrace | None
    # The traces of a profiler that the script ran itself.
    script_traces: list[Export]
    labels: LabelTable
    # Maps the name of a `record_function` range to the alias that it has in the traces.
    range_aliases: dict[str, str]
    unprofiled_us: list[float]
    load: list[StepLoad]
    compiled_lines: bool
    # The autograd sequence number at the end of each step.
    sequences: list[int]
    passes: PassTimes | None
    loading: LoaderWaits | None
    saved: SavedStorages | None
    unused: UnusedLeaves | None
    fingerprint: Fingerprint | None
    page_fault_bytes: int
    script_failed: bool
    stalled: bool
    observed: Observed
