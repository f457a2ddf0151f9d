"""A run's steps as tasks that wait for each other. The critical path and the what-if replay both read this.

A task starts when the one before it on its lane has ended, and the one that it awaits. Whatever waits for more than
that is a chain of tasks with no length. Waiting is never stored: it is what the replay finds between two tasks.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from backspan.model.columns import NONE, Columns, Ints
from backspan.model.locations import ModuleName, Site

Floats = NDArray[np.float64]
# The task with which every lane begins. It ends at time 0.
ORIGIN = 0


class Cause(IntEnum):
    """What time on the critical path is spent on. The names in lower case are the report's."""

    COMPUTE = 0
    COMMUNICATION = 1
    COPIES = 2
    DATA = 3
    HOST = 4
    LAUNCH = 5  # The delay from a launch to the start of its work, and between one kernel and the next.


class TaskKind(IntEnum):
    WORK = 0
    JOIN = 1  # It only waits.
    SYNC = 2  # A join in which the host waits for a device because the code asked for that.
    BATCH = 3  # A loader's workers make a batch.


@dataclass
class Tasks(Columns):
    """Every task comes after those that it waits for."""

    kind: Ints
    previous: Ints
    # The delay after the previous task.
    gap_ns: Ints
    awaited: Ints
    # The delay after the awaited task.
    lag_ns: Ints
    # It is added to the lag, and is no time that passed: two clocks differ by it.
    skew_ns: Ints
    # The host or stream whose time the task takes. It is -1 for a task that takes none.
    lane: Ints
    step: Ints
    # Indexes into `Schedule.ranks`.
    rank: Ints
    # When it ended in the recording, on its rank's clock. A replay with no change gives the same.
    end_ns: Ints


@dataclass
class Parts(Columns):
    """What the tasks spend their time on, sorted by task and then in order of time."""

    task: Ints
    duration_ns: Ints
    # The most of it that can be the profiler's own cost.
    overhead_ns: Ints
    cause: Ints
    # Whether it ran on a device, as 0 or 1.
    on_device: Ints
    # The remainder of the tables that it belongs to, or -1 if it has a forward op.
    rest: Ints
    site: Ints
    module: Ints
    range: Ints
    # These two index into `Schedule.names`. A synchronisation with no forward op has its own name as `op`.
    op: Ints
    kernel: Ints


@dataclass
class RankSteps:
    """One rank's steps, and what is known of them beside the tasks."""

    rank: int | None
    # The tasks that end when each step begins and ends.
    begin: list[int]
    end: list[int]
    unprofiled_ns: float | None = None
    # The time in which a loader's workers make a step's batches, if that is known.
    loader_ns: float | None = None
    has_workers: bool = False
    is_disturbed: bool = False
    # The share of `Parts.overhead_ns` that the profiler probably costs, for want of an unprofiled step.
    guessed_overhead: float = 0.0
    # How many waits of one stream for another were inferred from times.
    inferred_waits: int = 0
    # The share of the steps in which the host may have waited for a collective or run Python beside it.
    guessed_waits: float = 0.0
    # Whether some collectives are not tied to other ranks, so that their time includes any wait for those.
    has_lone_collectives: bool = False
    # Whether its workers set the pace of the unprofiled steps. `unprofiled_ns` is then without the wait for them.
    is_paced: bool = False
    # Whether it waits long for batches although the workers do not set the pace, as at the start of an epoch.
    has_other_waits: bool = False
    # The steps that predictions use, if the other ranks do not have them all.
    shared: list[int] | None = None


@dataclass
class Schedule:
    tasks: Tasks
    parts: Parts
    ranks: list[RankSteps]
    sites: list[Site] = field(default_factory=list)
    # If this is false, a site is a whole function.
    sites_are_lines: bool = True
    modules: list[ModuleName] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    # Each lists the names of nested ranges, outermost first.
    ranges: list[tuple[str, ...]] = field(default_factory=list)

    @property
    def is_parallel(self) -> bool:
        """Whether anything runs beside the host. If not, a change gains just the time that it saves."""
        return len(self.ranks) > 1 or bool(self.ranks[0].loader_ns) or bool((self.parts.kernel != NONE).any())
