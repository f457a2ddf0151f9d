"""The report's types for memory: what is alive at the peak, a failed request, and the plans that lower the peak."""

import re
from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

# `other` is a tensor that the program keeps for a purpose of its own. `unknown` is memory that a device's allocator
# counts, or that the recording found allocated, and that no recorded tensor explains.
MemoryKind = Literal["parameters", "gradients", "optimizer", "activations", "temporaries", "inputs", "other", "unknown"]
KINDS: tuple[MemoryKind, ...] = get_args(MemoryKind)
KIND_TITLES: dict[MemoryKind, str] = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "saved activations",
    "temporaries": "temporaries",
    "inputs": "inputs",
    "other": "other tensors",
    "unknown": "memory of unknown use",
}
HOST = "Host"
# The index that stands for the host where a device's is expected.
HOST_DEVICE = -1
# Memory that has no address of its own gets one from here on, which no real block reaches.
MADE_UP_ADDRESS = 1 << 60
# A run of a container's children that is checkpointed together, as in `blocks[2:5]`.
SEGMENT = re.compile(r"(.+)\[(\d+):(\d+)\]")
OUT_OF_MEMORY = "out_of_memory"
# A key with a default is still always sent, so the OpenAPI schema marks it as required.
_ALWAYS_SENT = {"json_schema_serialization_defaults_required": True}


@dataclass
class Held:
    """Memory that is alive at one moment. `backward_bytes` is the part of `bytes` that the backward pass allocated."""

    __pydantic_config__: ClassVar = _ALWAYS_SENT

    name: str
    file: str | None
    line: int | None
    # Whether the row is a named remainder rather than an op, module, line or function.
    is_rest: bool
    bytes: int
    backward_bytes: int | None
    blocks: int | None
    # The kinds that occur, which add up to `bytes`.
    kinds: dict[MemoryKind, int] = field(default_factory=dict)
    source: str | None = None


@dataclass
class Alive:
    """What is alive at one moment. Each list adds up to it, or is None where the recording lacks that detail."""

    __pydantic_config__: ClassVar = _ALWAYS_SENT

    ops: list[Held] | None
    modules: list[Held] | None
    lines: list[Held] | None
    functions: list[Held] | None
    kinds: dict[MemoryKind, int] = field(default_factory=dict)


@dataclass
class Leak:
    """Memory that grew from step to step. The line adds to the variable or, if that is None, allocated the memory."""

    variable: str | None
    file: str | None
    line: int | None
    function: str | None
    bytes: int


@dataclass
class MemoryFailure:
    """A request that could not be met, or the last that was known of a process that the system killed."""

    cause: Literal["shortage", "fragmentation", "leak", "unknown"]
    # After `survived` the program allocated more, so it caught the error or a library tried a smaller workspace.
    outcome: Literal["raised", "killed", "survived"]
    requested_bytes: int | None
    file: str | None
    line: int | None
    function: str | None
    # The step that it was in, from 1.
    step: int | None
    allocated_bytes: int | None
    alive: Alive | None
    # For a device: what the allocator had reserved, its largest free block, and what was free outside it.
    reserved_bytes: int | None = None
    largest_free_bytes: int | None = None
    free_bytes: int | None = None
    # The device's size, or the most that the process could have had.
    limit_bytes: int | None = None
    leaks: list[Leak] = field(default_factory=list)


PlanMethod = Literal["zero_grad", "fused_optimizer", "checkpoint", "chunked_loss", "accumulation", "lean_optimizer"]


@dataclass
class PlanChange:
    method: PlanMethod
    title: str
    before: str
    after: str
    caveats: list[str]
    # For `checkpoint`, the names that `backspan run --checkpoint` takes.
    modules: list[str] = field(default_factory=list)
    # The number of micro-batches or of chunks.
    parts: int | None = None


@dataclass
class MemoryPlan:
    """Changes to make together, with the predicted peak and the predicted step with no profiler."""

    changes: list[PlanChange]
    peak_bytes: int
    step_us: float
    # Whether the model would learn differently, beyond rounding and the statistics of a batch.
    changes_training: bool


@dataclass
class CurvePlace:
    file: str
    line: int


@dataclass
class MemoryPool:
    name: str
    # Whether the figures include what was allocated before the recording began.
    includes_earlier: bool
    start_bytes: int
    peak_bytes: int
    peak_us: float
    peak_step: int | None
    peak_phase: str
    reserved_bytes: int | None
    # The curve, thinned so that it keeps its highs and lows.
    time_us: list[float]
    allocated_bytes: list[int]
    step_start_us: list[float]
    # None where allocations have no addresses.
    at_peak: Alive | None
    # The tensors saved for the backward pass when it began. Those of the `hiding_nodes`, which do not expose what
    # they save, are missing from it.
    saved_bytes: int | None = None
    hiding_nodes: int = 0
    # The curve of each kind that occurs. They add up to `allocated_bytes`.
    kind_bytes: dict[MemoryKind, list[int]] = field(default_factory=dict)
    # For each point of the curve, the line that allocated last, as an index into `places`, or -1.
    place_at: list[int] = field(default_factory=list)
    places: list[CurvePlace] = field(default_factory=list)
    # False for a snapshot that has no times. `time_us` then counts its entries.
    is_timed: bool = True
    # The largest resident size of the process, before a profiler added much to it.
    resident_bytes: int | None = None
    # For a snapshot: the free bytes, at the dump, of segments that are partly in use.
    fragmented_bytes: int | None = None
    # Whether the steps differ in size, so that one which was not recorded may peak higher.
    steps_vary: bool = False
    failure: MemoryFailure | None = None
    # Quickest first. Only the first pool of Backspan's own capture has them.
    plans: list[MemoryPlan] = field(default_factory=list)
