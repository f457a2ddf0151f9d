"""Sums of steps that can be merged, and series of them that never outgrow a fixed size."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from backspan.model.watch import CodePlace, StepRange
from backspan.trends.observations import WAITING, Batch, StepSamples

_Key = TypeVar("_Key")
# Each bin of the histogram is 2% wide.
_BINS_PER_E = 50
_MOST_LINES, _MOST_KEPT_BINS = 64, 40


@dataclass
class Tally:
    first_step: int = 0
    count: int = 0
    timed: int = 0
    total_us: float = 0.0
    max_us: float = 0.0
    queued_us: float = 0.0
    bins: Counter[int] = field(default_factory=Counter)
    resident_bytes: int | None = None
    device_bytes: int | None = None
    _range: StepRange | None = None
    # The samples of steps that did not stall, by line, and the part of them in which a rank may wait for others.
    usual_samples: int = 0
    usual_us: Counter[CodePlace | None] = field(default_factory=Counter)
    usual_waiting_us: Counter[CodePlace | None] = field(default_factory=Counter)
    # The samples of all steps, and by line those in which a rank cannot be waiting.
    samples: int = 0
    sampled_us: float = 0.0
    own_us: Counter[CodePlace | None] = field(default_factory=Counter)

    @classmethod
    def of(cls, batch: Batch, start: int, end: int) -> Tally:
        """Tally the times and memory of the batch's steps from `start` up to `end`."""
        timed = list(filter(None, batch.durations_us[start - batch.first_step : end - batch.first_step]))
        total_us = sum(timed)
        tally = cls(start, end - start, len(timed), total_us, max(timed, default=0.0), total_us * batch.queued_share)
        tally.bins.update([round(math.log(us) * _BINS_PER_E) for us in timed])
        readings = [reading for step, reading in batch.memory.items() if start <= step < end]
        tally.resident_bytes = _least(resident for resident, _ in readings)
        tally.device_bytes = _least(device for _, device in readings)
        return tally

    @classmethod
    def joined(cls, tallies: Iterable[Tally]) -> Tally:
        whole = cls()
        for tally in tallies:
            whole.absorb(tally)
        return whole

    def add_samples(self, samples: StepSamples, *, has_stalled: bool) -> None:
        self.samples += samples.count
        self.usual_samples += 0 if has_stalled else samples.count
        for stack, us in samples.us.items():
            place, is_waiting = stack.place, stack.activity in WAITING
            self.sampled_us += us
            if not is_waiting:
                self.own_us[place] += us
            if not has_stalled:
                self.usual_us[place] += us
                if is_waiting:
                    self.usual_waiting_us[place] += us

    def absorb(self, later: Tally) -> None:
        self.first_step = self.first_step if self.count else later.first_step
        self.count += later.count
        self.timed += later.timed
        self.total_us += later.total_us
        self.queued_us += later.queued_us
        self.max_us = max(self.max_us, later.max_us)
        self.bins.update(later.bins)
        self.resident_bytes = _least((self.resident_bytes, later.resident_bytes))
        self.device_bytes = _least((self.device_bytes, later.device_bytes))
        self._range = None
        if later.samples:
            self.samples += later.samples
            self.usual_samples += later.usual_samples
            self.sampled_us += later.sampled_us
            for name in ("usual_us", "usual_waiting_us", "own_us"):
                lines = getattr(self, name)
                lines.update(getattr(later, name))
                lines[None] += keep_largest(lines, _MOST_LINES)

    def compact(self) -> None:
        """Merge neighbouring bins that hold few steps. The quantiles then move by at most that many steps."""
        if len(self.bins) <= _MOST_KEPT_BINS:
            return
        self._range, least, last = self.range, self.timed / _MOST_KEPT_BINS, max(self.bins)
        merged: Counter[int] = Counter()
        group: Counter[int] = Counter()
        for index in sorted(self.bins):
            group[index] = self.bins[index]
            if group.total() >= least or index == last:
                merged[group.most_common(1)[0][0]], group = group.total(), Counter()
        self.bins = merged

    @property
    def range(self) -> StepRange:
        if self._range is None:
            times: list[float | None] = [None] * 5
            if self.timed:
                exact = (self.total_us / self.timed, *self._quantiles(0.1, 0.5, 0.9), self.max_us)
                times = [round(us, 1) for us in exact]
            mean, low, median, high, most = times
            self._range = StepRange(
                self.first_step, self.count, mean, low, median, high, most, self.resident_bytes, self.device_bytes
            )
        return self._range

    def _quantiles(self, *shares: float) -> Iterator[float]:
        bins = sorted(self.bins)
        below = list(itertools.accumulate(map(self.bins.__getitem__, bins)))
        for share in shares:
            yield min(math.exp(bins[bisect.bisect_left(below, share * self.timed)] / _BINS_PER_E), self.max_us)


class Series:
    """Tallies of equally many steps, which merge in pairs when there are too many. All ranks get the same bounds."""

    def __init__(self, limit: int) -> None:
        self.tallies: list[Tally] = []
        self._limit = limit
        self._width = 1

    def pieces(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Make room for the steps up to `end`, and cut those from `start` on at the tallies' bounds."""
        while end > self._width * self._limit:
            self._width *= 2
            self.tallies = [Tally.joined(self.tallies[at : at + 2]) for at in range(0, len(self.tallies), 2)]
            for tally in self.tallies:
                tally.compact()
        return itertools.pairwise([start, *range(start - start % self._width + self._width, end, self._width), end])

    def add(self, piece: Tally) -> None:
        if piece.first_step // self._width == len(self.tallies):
            if self.tallies:
                self.tallies[-1].compact()
            self.tallies.append(Tally())
        self.tallies[-1].absorb(piece)


def keep_largest(counter: Counter[_Key], limit: int) -> int:
    """Once there are twice `limit` keys, drop all but the largest `limit`. Return the sum of what was dropped."""
    if len(counter) < 2 * limit:
        return 0
    return sum(counter.pop(key) for key, _ in counter.most_common()[limit:])


def _least(values: Iterable[int | None]) -> int | None:
    return min((value for value in values if value is not None), default=None)
