"""Represents a set of times as sorted intervals that do not overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from backspan.model.columns import NONE, Ints, Mask, in_slices, pick
from backspan.model.recording import Events


@dataclass(frozen=True)
class Intervals:
    start_ns: Ints
    end_ns: Ints

    @classmethod
    def union(cls, start_ns: Ints, end_ns: Ints) -> Intervals:
        if not len(start_ns):
            return cls(start_ns, end_ns)
        order = np.argsort(start_ns, kind="stable")
        start_ns, reach_ns = start_ns[order], np.maximum.accumulate(end_ns[order])
        gap = start_ns[1:] > reach_ns[:-1]
        return cls(start_ns[np.append(True, gap)], reach_ns[np.append(gap, True)])

    @classmethod
    def of(cls, events: Events, rows: Mask) -> Intervals:
        return cls.union(events.start_ns[rows], events.end_ns[rows])

    @property
    def total_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())

    @property
    def edges_ns(self) -> Ints:
        return np.concatenate([self.start_ns, self.end_ns])

    def cover(self, time_ns: Ints) -> Mask:
        """Return, for each time, whether it lies in one of the intervals."""
        if not len(self.start_ns):
            return np.zeros(len(time_ns), np.bool_)
        return in_slices(self._cover, time_ns)

    def _cover(self, time_ns: Ints) -> Mask:
        last = np.searchsorted(self.start_ns, time_ns, "right") - 1
        covered: Mask = (last != NONE) & (time_ns < self.end_ns[last])
        return covered

    def covered_ns(self, start_ns: Ints, end_ns: Ints) -> Ints:
        """Return how much of each span from `start_ns` to `end_ns` the intervals cover."""
        before_ns = np.append(0, np.cumsum(self.end_ns - self.start_ns))

        def until(time_ns: Ints) -> Ints:
            begun = np.searchsorted(self.start_ns, time_ns, "right")
            passed_ns: Ints = before_ns[begun] - np.maximum(pick(self.end_ns, begun - 1, 0) - time_ns, 0) * (begun > 0)
            return passed_ns

        return until(end_ns) - until(start_ns)
