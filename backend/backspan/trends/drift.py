"""Finds that the step has become slower, over the whole job or just now, and the line that has grown."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from backspan.model.units import duration
from backspan.model.watch import CodePlace, Slowdown, WatchFinding
from backspan.trends.tallies import Tally

_SLOWER = 1.25
_LEAST_STEPS, _LEAST_SAMPLES = 5, 8
_WINDOW_US, _WINDOWS = 1.5e6, 3
# After a slowdown, this many windows pass before another is announced. The number doubles each time.
_FIRST_PAUSE = 15
_MOST_SLOWDOWNS = 20


@dataclass
class Change:
    """A step that is slower in `late` than in `early`."""

    early: Tally
    late: Tally
    # The line that accounts for most of it, and has grown out of proportion to the others.
    place: CodePlace | None
    is_from_load: bool

    @property
    def medians_us(self) -> tuple[float, float]:
        return _median(self.early), _median(self.late)

    @property
    def may_be_waiting(self) -> bool:
        return self.place is not None and self.late.usual_waiting_us[self.place] > self.late.usual_us[self.place] / 2

    def finding(self) -> WatchFinding:
        (before, after), place = self.medians_us, self.place
        evidence = [
            f"The median step took {duration(before)} from step {self.early.first_step:,}, and "
            f"{duration(after)} from step {self.late.first_step:,}."
        ]
        if place:
            was, now = (_share(tally, place) * _median(tally) for tally in (self.early, self.late))
            evidence.append(f"This line went from about {duration(was)} to {duration(now)} a step.")
            advice = "Look for what this line works on that has grown: a list, a tensor, a graph or a file."
        else:
            evidence.append("No one line accounts for it.")
            advice = "Check whether the batches have grown, and whether the machine is throttled or shared."
        return WatchFinding(
            "step_drift",
            "info" if place is None else "high" if after > 1.5 * before else "medium",
            f"The step has become {after / before:.1f} times as slow",
            evidence,
            f"{advice} Compare an early capture with a late one to see the ops.",
            recoverable_us=after - before,
            share=1 - before / after,
            may_be_waiting=self.may_be_waiting,
        ).at(place)


def compare(early: Tally, late: Tally) -> Change | None:
    if min(early.timed, late.timed) < _LEAST_STEPS or not _is_slower(early, late):
        return None
    before, after = early.range, late.range
    # Where steps differ a lot anyway, the medians of a few of them do too.
    error_us = sum(((one.p90_us or 0) - (one.p10_us or 0)) / 2 / math.sqrt(one.count) for one in (before, after))
    if _median(late) - _median(early) < 3 * error_us:
        return None
    queued_before, queued_after = (tally.queued_us / tally.total_us for tally in (early, late))
    is_loaded = queued_after > 0.05 and queued_after > queued_before + 0.03
    place = _grown_line(early, late, 5.0 if is_loaded else 1.5)
    return Change(early, late, place, is_from_load=is_loaded and place is None)


def over_the_job(eras: list[Tally]) -> Change | None:
    """Compare the job's last quarter with its first. The very first era may be warm-up."""
    timed = [era for era in eras if era.timed]
    quarter = len(timed) // 4
    if quarter < 2:
        return None
    early, late = Tally.joined(timed[:quarter]), timed[-quarter:]
    if not all(_is_slower(early, era) for era in late if era.timed >= _LEAST_STEPS):
        return None
    return compare(early, Tally.joined(late))


class SlowdownDetector:
    """Compares the last few seconds with the job's level so far."""

    def __init__(self) -> None:
        self.slowdowns: deque[Slowdown] = deque(maxlen=_MOST_SLOWDOWNS)
        # The latest slowdown, for as long as it lasts.
        self.current: Change | None = None
        self._level: Tally | None = None
        self._windows: deque[Tally] = deque(maxlen=_WINDOWS)
        self._open = Tally()
        self._pause, self._next_pause = 0, _FIRST_PAUSE

    def add(self, tally: Tally) -> None:
        self._open.absorb(tally)
        if self._open.total_us < _WINDOW_US or self._open.timed < _LEAST_STEPS:
            return
        window, self._open = self._open, Tally()
        self._windows.append(window)
        self._pause -= 1
        if self._level is None or _median(window) < _median(self._level):
            self._level = self._lower_level(window)
        if self.current and not any(_is_slower(self.current.early, one) for one in self._windows):
            self.current = None
        level = self._level
        if self._pause <= 0 and all(_is_slower(level, one) for one in self._windows):
            change = compare(level, Tally.joined(self._windows))
            if change and not change.is_from_load:
                self.slowdowns.append(
                    Slowdown(change.late.first_step, *change.medians_us, change.place, change.may_be_waiting)
                )
                self.current, self._level = change, change.late
                self._pause, self._next_pause = self._next_pause, min(2 * self._next_pause, 2000)

    def _lower_level(self, window: Tally) -> Tally:
        """The level follows a job that gets faster, but not a single lucky window."""
        if self._level is None:
            return window
        is_lasting = all(_median(one) < _median(self._level) for one in self._windows if one is not self._level)
        return Tally.joined(self._windows) if is_lasting else self._level


def _median(tally: Tally) -> float:
    return tally.range.median_us or 0.0


def _is_slower(early: Tally, late: Tally) -> bool:
    """Even the quick steps must be slower, which they are not in a burst of noise."""
    return _median(late) > _SLOWER * _median(early) and (late.range.p10_us or 0) > 1.15 * (early.range.p10_us or 0)


def _share(tally: Tally, place: CodePlace | None) -> float:
    return tally.usual_us[place] / (tally.usual_us.total() or 1)


def _grown_line(early: Tally, late: Tally, least_odds_ratio: float) -> CodePlace | None:
    counts = early.usual_samples, late.usual_samples
    if min(counts) < _LEAST_SAMPLES:
        return None

    def growth_us(place: CodePlace | None) -> float:
        return _share(late, place) * _median(late) - _share(early, place) * _median(early)

    place = max(late.usual_us, key=growth_us)
    was, now = _share(early, place), _share(late, place)
    pooled = (was * counts[0] + now * counts[1]) / sum(counts)
    error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / counts[0] + 1 / counts[1]))
    # A line that alone takes far longer than the whole step once did needs less further proof.
    least_errors = 2 if now * _median(late) > 1.5 * _median(early) else 3
    stands_out = now - was > least_errors * error and now * (1 - was) > least_odds_ratio * was * (1 - now)
    return place if stands_out and growth_us(place) > (_median(late) - _median(early)) / 2 else None
