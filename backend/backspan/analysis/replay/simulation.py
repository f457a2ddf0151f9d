"""Computes when each task of a schedule ends."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from backspan.model.columns import NONE, Ints, Mask
from backspan.model.schedule import Floats, Schedule


@dataclass
class Replayed:
    """The durations and delays of one replay, and the times that follow from them."""

    # For each of the parts.
    part_ns: Floats
    # These are for each of the tasks.
    duration_ns: Floats
    gap_ns: Floats
    lag_ns: Floats
    awaits: Mask
    end_ns: Floats


class Simulator:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    @cached_property
    def _links(self) -> tuple[list[int], list[int]]:
        tasks = self.schedule.tasks
        return tasks.previous[1:].tolist(), np.maximum(tasks.awaited[1:], 0).tolist()

    @cached_property
    def recorded(self) -> Replayed:
        return self._timed(self.schedule.parts.duration_ns.astype(np.float64))

    def _timed(self, part_ns: Floats) -> Replayed:
        """Return these durations with the recorded delays and ends."""
        tasks = self.schedule.tasks
        duration_ns = np.bincount(self.schedule.parts.task, part_ns, len(tasks)).astype(np.float64)
        gap_ns, lag_ns, end_ns = (column.astype(np.float64) for column in (tasks.gap_ns, tasks.lag_ns, tasks.end_ns))
        return Replayed(part_ns, duration_ns, gap_ns, lag_ns, tasks.awaited != NONE, end_ns)

    def run(self, part_ns: Floats, removed: Ints | None = None) -> Replayed:
        """Replay with these durations. The `removed` tasks wait for nothing but their lane, and with no delay."""
        timed = self._timed(part_ns)
        if removed is not None:
            timed.gap_ns[removed], timed.awaits[removed] = 0, False
        after_previous = timed.gap_ns + timed.duration_ns
        after_awaited = np.where(timed.awaits, timed.lag_ns + self.schedule.tasks.skew_ns + timed.duration_ns, -np.inf)
        # Each end depends on earlier ones, so NumPy cannot do this loop.
        ends = [0.0]
        own_ns, other_ns = (cast(Iterable[float], one[1:].data) for one in (after_previous, after_awaited))
        for previous, awaited, own, other in zip(*self._links, own_ns, other_ns, strict=True):
            own += ends[previous]
            other += ends[awaited]
            ends.append(own if own >= other else other)
        timed.end_ns = np.fromiter(ends, np.float64, len(ends))
        return timed

    def steps_ns(self, timing: Replayed, rank: int) -> Floats:
        steps = self.schedule.ranks[rank]
        return timing.end_ns[steps.end] - timing.end_ns[steps.begin]
