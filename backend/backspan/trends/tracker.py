"""Folds one rank's steps into a history of bounded size, and makes the findings that need no other rank."""

from __future__ import annotations

from collections import Counter, deque

from backspan.model.units import duration
from backspan.model.watch import LineTime, OwnTime, StepHistory, StepRange, WatchFinding
from backspan.trends import drift
from backspan.trends.leaks import find_leaks
from backspan.trends.observations import Batch, Growth, Stack, StepSamples
from backspan.trends.stalls import Stalls, stall_threshold_us
from backspan.trends.tallies import Series, Tally

_RANGES, _RECENT_RANGES, _ERAS = 256, 120, 16
_NEIGHBOURS, _MOST_COMPARED = 32, 512
_MOST_OWN_LINES = 12


class Tracker:
    def __init__(self) -> None:
        self.whole = Tally()
        self.detector = drift.SlowdownDetector()
        self.recent_us: float | None = None
        self._ranges, self._eras = Series(_RANGES), Series(_ERAS)
        self._recent: deque[StepRange] = deque(maxlen=_RECENT_RANGES)
        self._stalls = Stalls()
        self._latest_us: list[float] = []
        # The first and the last step of the latest run of long steps.
        self._stall = (-2, -2)

    def add(self, batch: Batch) -> None:
        start, end = batch.first_step, batch.first_step + len(batch.durations_us)
        if start == end:
            return
        stalled, whole = self._find_stalls(batch), Tally()
        # An era is a whole number of ranges, so the pieces fit both.
        self._eras.pieces(start, end)
        for first, last in self._ranges.pieces(start, end):
            piece = Tally.of(batch, first, last)
            self._ranges.add(piece)
            for step, samples in batch.samples.items():
                if first <= step < last and batch.durations_us[step - start]:
                    piece.add_samples(samples, has_stalled=step in stalled)
            self._eras.add(piece)
            whole.absorb(piece)
        self.whole.absorb(whole)
        self._recent.append(whole.range)
        self.detector.add(whole)

    def history(self) -> StepHistory:
        return StepHistory([tally.range for tally in self._ranges.tallies], list(self._recent))

    def own_time(self) -> list[OwnTime]:
        return [
            OwnTime(
                era.first_step, era.count, era.samples, era.own_us.total() / era.sampled_us, era.total_us / era.timed
            )
            for era in self._usual_eras()
        ]

    def own_lines(self) -> list[LineTime]:
        usual = Tally.joined(self._usual_eras())
        scale = (usual.range.mean_us or 0) / (usual.sampled_us or 1)
        return [LineTime(place, us * scale) for place, us in usual.own_us.most_common(_MOST_OWN_LINES) if place]

    def diagnose(self, growths: list[Growth]) -> tuple[list[WatchFinding], list[str]]:
        """Return the findings and the warnings."""
        findings = [*self._stalls.findings(self.whole), *find_leaks(self.history().whole, growths)]
        changes = [one for one in (drift.over_the_job(self._eras.tallies), self.detector.current) if one]
        if not (change := max(changes, key=lambda one: one.place is not None, default=None)):
            return findings, []
        if not change.is_from_load:
            return [*findings, change.finding()], []
        before, after = map(duration, change.medians_us)
        return findings, [f"The step went from {before} to {after} while other load competed for the processor."]

    def _usual_eras(self) -> list[Tally]:
        """Leave out the few eras that a rare pause has made much longer. It says nothing of what happens often."""
        eras = [era for era in self._eras.tallies if era.sampled_us]
        means_us = sorted(era.total_us / era.timed for era in eras)
        return [era for era in eras if era.total_us / era.timed <= 1.5 * means_us[len(eras) * 3 // 4]]

    def _find_stalls(self, batch: Batch) -> set[int]:
        timed = list(filter(None, batch.durations_us))
        if not timed:
            return set()
        # An odd stride keeps clear of the most common periods.
        compared = self._latest_us + timed[:: len(timed) // _MOST_COMPARED * 2 + 1]
        self._latest_us = (self._latest_us + timed[-_NEIGHBOURS:])[-_NEIGHBOURS:]
        self.recent_us, threshold_us = stall_threshold_us(compared)
        long = {step: us for step, us in enumerate(batch.durations_us, batch.first_step) if us > threshold_us}
        usual: Counter[Stack] = Counter()
        for step, samples in batch.samples.items():
            if step not in long and batch.durations_us[step - batch.first_step]:
                usual.update(samples.us)
        self._stalls.add_usual(usual)
        for step, us in long.items():
            self._stall = (self._stall[0] if self._stall[1] == step - 1 else step), step
            samples, gc_us = batch.samples.get(step, StepSamples()), batch.collecting_us.get(step, 0)
            self._stalls.add_stall(self._stall[0], us, self.recent_us, samples, gc_us)
        return set(long)
