"""The part of a Recording that only a sampling profiler supplies."""

from dataclasses import dataclass
from enum import IntEnum

from backspan.model.columns import Ints, Mask
from backspan.model.locations import Site
from backspan.model.obstacles import Obstacle


class Work(IntEnum):
    """What a sample found the thread doing. If a stack shows several kinds, the highest value counts."""

    COMPUTE = 0
    ALLOCATION = 1
    DISPATCH = 2
    BLAS = 3
    COMPILATION = 4
    GC = 5
    IDLE = 6


WORK_NAMES = ["Compute", "Allocation", "Dispatch", "BLAS", "Compilation", "GC", "Waiting"]
# This follows a rule's name where its lazy gradient was computed later.
DEFERRED = ", deferred"


@dataclass
class Samples:
    """What a sampling profiler adds to a recording.

    Each event is then a run of similar samples, and the arrays here have an entry for each event.
    """

    # Both are false for a sample outside the gradient or of unknown phase.
    is_forward: Mask
    is_backward: Mask
    work: Ints
    is_indexing: Mask
    call: Ints  # Indexes into `calls`.
    # Each call path is a pair of its caller's index, which is lower than its own, and its innermost site.
    calls: list[tuple[int, int]]
    sites: list[Site]
    # If this is false, a site is a whole function, and its line is that of the definition or 0.
    sites_are_lines: bool
    count: int
    # False if the frames of Julia's runtime are missing, so that dispatch, allocation and GC cannot be told apart.
    tells_work: bool
    # If this is false, there is one step, whose times are sample counts at an assumed rate.
    is_timed: bool = False
    gradients_a_step: int | None = None
    first_call_us: float | None = None
    allocated_bytes: int | None = None
    # None if inference was not asked.
    obstacles: list[Obstacle] | None = None
    # The number of the user's functions that were differentiated, counting each list of argument types.
    differentiated: int | None = None
