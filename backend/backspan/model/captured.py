"""The parts of a Recording that only Backspan's own capture supplies. Marks can also be derived from stacks."""

from dataclasses import dataclass, field

import numpy as np

from backspan.model.columns import NONE, Columns, Ints, Mask, distinct, no_ints
from backspan.model.locations import ModuleName, Site


@dataclass
class Saved(Columns):
    """The storages that a graph held when its backward pass began, each with the first node that saved it."""

    sequence: Ints
    size_bytes: Ints  # It is -1 for a node that does not expose what it saves.
    on_device: Mask


@dataclass
class Unused:
    """The leaves whose gradients were never used.

    `nodes` has each node that computed them, with the share of its work that was for those leaves.
    """

    tensors: int
    elements: int
    all_elements: int
    nodes: list[tuple[int, float]]


@dataclass(frozen=True)
class Passes:
    """The unprofiled times of a function workload: the function with no graph, its forward pass and its backward."""

    function_us: float | None
    forward_us: float
    backward_us: float


@dataclass(frozen=True)
class Loading:
    """Mean times of the unprofiled steps after the data loader's prefetched batches had run out."""

    workers: int
    steps: int
    step_us: float
    wait_us: float
    # The time in which the workers together make a step's batches, if they were timed.
    supply_us: float | None = None

    @property
    def paced_us(self) -> float:
        """The step in the long run. For a few steps, a queue of batches can hide that the workers are too slow."""
        return max(self.step_us, self.supply_us or 0)

    @property
    def paced_wait_us(self) -> float:
        return self.wait_us + self.paced_us - self.step_us


@dataclass
class Light:
    """Marks a light recording.

    Its ops are those that made a node, each has an even share of its line's time, and its shapes are those of the
    tensors that need gradients. A node's time includes the engine's, up to the next node.
    """

    # Whether the ops ran on a GPU, so that their times are those of launching them.
    on_device: bool
    # For each event, whether it is a node whose gradient the engine added to another.
    adds: Mask


@dataclass
class WorkerMarks(Columns):
    """Like `Marks`, whose sites and modules they share, for other threads. They are sorted by lane and then time."""

    lane: Ints
    time_ns: Ints
    site: Ints
    module: Ints

    def at(self, lane: Ints, time_ns: Ints) -> Ints:
        """Return the index of the mark that applies on each lane at each time, or -1."""
        found = np.full(len(lane), NONE)
        for one in distinct(lane).tolist():
            first, last = np.searchsorted(self.lane, [one, one + 1])
            before = np.searchsorted(self.time_ns[first:last], time_ns[lane == one], "right")
            found[lane == one] = np.where(before > 0, first + before - 1, NONE)
        return found


@dataclass
class Marks:
    """The line and module that the steps' thread was in, from each time until the next."""

    time_ns: Ints
    site: Ints  # Indexes into `sites`.
    module: Ints  # Indexes into `modules`.
    sites: list[Site]
    modules: list[ModuleName]
    # The columns below are empty where they are unknown.
    # The time until the next mark that was the tracer's own, and the number of events for which it was called.
    tracing_ns: Ints = field(default_factory=no_ints)
    trace_events: Ints = field(default_factory=no_ints)
    # For a site in an installed package, the site of the program's own code that led to it.
    caller: Ints = field(default_factory=no_ints)
    # For marks that were derived from stacks, an index into `Callers.calls`.
    call: Ints = field(default_factory=no_ints)

    def at(self, time_ns: Ints) -> Ints:
        """Return the index of the mark that applies at each time."""
        return np.searchsorted(self.time_ns, time_ns, "right") - 1
