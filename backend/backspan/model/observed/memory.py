"""What a capture saw of the program's memory outside any trace."""

from dataclasses import dataclass, field

from backspan.model.locations import Site
from backspan.model.memory import MemoryKind


@dataclass
class TensorGroup:
    """The storages of one kind that belong to one line and module, or that one variable keeps."""

    kind: MemoryKind
    site: Site | None
    module: str | None
    variable: str | None
    bytes: int
    blocks: int


@dataclass
class GrownVariable:
    """A variable that holds more than it did in an earlier step, and the line that adds to it."""

    name: str
    site: Site | None
    tensor_bytes: int
    # The Python objects that nothing else refers to.
    object_bytes: int
    # The most items that a bounded collection can hold.
    most_items: int | None = None


@dataclass
class Exhaustion:
    """The state of a process whose memory ran out, or was about to."""

    # The index of the GPU, or -1 for the host.
    device: int
    was_killed: bool
    site: Site | None
    step: int | None
    requested_bytes: int | None = None
    # The allocator's own figures, for a GPU.
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    free_bytes: int | None = None
    limit_bytes: int | None = None
    resident_bytes: int | None = None
    # None if the tensors could not be counted.
    tensors: list[TensorGroup] | None = None
    # These sizes are of all that each variable holds.
    grown: list[GrownVariable] = field(default_factory=list)


@dataclass
class ObservedMemory:
    resident_bytes: int | None = None
    # These sizes are of what each detail step added.
    growing: list[GrownVariable] = field(default_factory=list)
    # Whether some step had a larger batch than any detail step.
    had_larger_step: bool = False
    exhaustion: Exhaustion | None = None
