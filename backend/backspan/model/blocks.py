"""Blocks of memory with their lifetimes, and the parts of a Recording that they are made from."""

from dataclasses import dataclass, field

import numpy as np

from backspan.model.columns import Columns, Ints, Mask, distinct, no_ints
from backspan.model.locations import Site

# The start of a block that the recording found allocated, and the end of one that it left so.
BEFORE, NEVER = -(2**62), 2**62


@dataclass
class Blocks(Columns):
    """The blocks of one pool. Each is alive from its start up to, but not at, its end."""

    size_bytes: Ints
    start_ns: Ints
    end_ns: Ints
    kind: Ints  # Indexes into `KINDS`.
    is_backward: Mask
    site: Ints = field(default_factory=no_ints)
    module: Ints = field(default_factory=no_ints)
    op: Ints = field(default_factory=no_ints)
    # The `Rest` of a block that no forward op explains.
    rest: Ints = field(default_factory=no_ints)
    address: Ints = field(default_factory=no_ints)
    # The sequence numbers of the first and the last node that saved it.
    first_saver: Ints = field(default_factory=no_ints)
    last_saver: Ints = field(default_factory=no_ints)
    # It is 1 if a capture saw it as a parameter, a parameter's gradient or an optimizer's state.
    owned: Ints = field(default_factory=no_ints)

    def alive_at(self, time_ns: int) -> Mask:
        return (self.start_ns <= time_ns) & (time_ns < self.end_ns)

    def bytes_at(self, time_ns: Ints) -> Ints:
        """Return the size of all that is alive at each time."""
        level = np.zeros(len(time_ns), np.int64)
        for edge_ns, sign in ((self.start_ns, 1), (self.end_ns, -1)):
            order = np.argsort(edge_ns, kind="stable")
            passed = np.searchsorted(edge_ns[order], time_ns, "right")
            level += sign * np.append(0, np.cumsum(self.size_bytes[order]))[passed]
        return level

    def curve(self, first_ns: int = 0) -> tuple[Ints, Ints]:
        """Return `first_ns` and each later time at which a block starts or ends, and the level from each on."""
        edges_ns = np.concatenate([self.start_ns, self.end_ns])
        time_ns = distinct(np.append(first_ns, edges_ns[(edges_ns > first_ns) & (edges_ns != NEVER)]))
        return time_ns, self.bytes_at(time_ns)


@dataclass
class Sightings(Columns):
    """The storages that a capture saw in the detail steps, and what each was for."""

    device: Ints
    address: Ints
    size_bytes: Ints
    kind: Ints
    module: Ints  # Indexes into `Marks.modules`.
    # The first and the last node that saved it. For a parameter, its gradient and its state, the first that used it.
    first_node: Ints
    last_node: Ints
    seen_ns: Ints
    freed_ns: Ints


@dataclass
class ModuleCalls(Columns):
    """The calls of modules that made backward nodes, in the order in which they began."""

    module: Ints
    start_ns: Ints
    end_ns: Ints
    # Its nodes have the sequence numbers from the first up to, but not including, the last.
    first_node: Ints
    last_node: Ints
    changes_input: Mask


@dataclass
class Census:
    sightings: Sightings
    calls: ModuleCalls
    # For each call, an address within each of its tensor arguments.
    inputs: list[list[int]]
    # The first size of the first tensor that an outermost module was given, unless a layer shows another batch.
    batch_size: int | None
    # The class of the optimizer that has the most state. It is None with sparse gradients, which few optimizers take.
    optimizer: str | None


@dataclass
class FailedRequest:
    """An allocation that a trace or a snapshot records as failed."""

    device: int
    time_ns: int
    requested_bytes: int | None
    reserved_bytes: int | None = None
    free_bytes: int | None = None
    largest_free_bytes: int | None = None
    site: Site | None = None


@dataclass
class SnapshotPool:
    device: int
    blocks: Blocks
    reserved_bytes: int
    # At the dump: the free bytes of segments that cannot be released, since a part of each is in use.
    fragmented_bytes: int
    # The starts and the ends of these two phases.
    backward_ns: tuple[Ints, Ints]
    optimizer_ns: tuple[Ints, Ints]


@dataclass
class Snapshot:
    """A memory snapshot of torch's CUDA allocator."""

    pools: list[SnapshotPool]
    sites: list[Site]
    ops: list[str]
    is_timed: bool


def strictly_rising(time_ns: Ints) -> Ints:
    """Move times that tie a nanosecond apart, so that a time also gives the order of events."""
    order = np.arange(len(time_ns))
    return np.maximum.accumulate(time_ns - order) + order
