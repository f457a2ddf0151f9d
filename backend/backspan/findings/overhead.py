"""Takes the profiler's own cost out of profiled times."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.profiler_cost import count_by_step, guessed_cost_us
from backspan.findings.disturbance import has_spoiled_baseline
from backspan.model.columns import Ints
from backspan.model.recording import Kind
from backspan.model.report import Report

Floats = NDArray[np.float64]
_SAME_TIME = 1.25
# When unprofiled steps were timed, at most this much of the difference per op is blamed on the profiler.
_MOST_US, _MOST_TRACED_US = 4.0, 20.0


class Overhead:
    """Estimates the profiler's overhead. Each array has one value per step."""

    def __init__(self, attribution: Attribution, report: Report) -> None:
        self._attribution = attribution
        self._recording = attribution.structure.recording
        self._profiled_us: Floats = np.array(report.steps.each_us)
        self._unprofiled_us = report.steps.unprofiled_median_us
        self._most_us = _MOST_TRACED_US if report.steps.traced else _MOST_US
        self._is_paging = "page_faults" in report.warning_codes
        self._is_disturbed = bool(report.steps.disturbed)
        if self._unprofiled_us and has_spoiled_baseline(report.steps):
            # Other load only ever adds time, so the quickest step of either kind is the nearest to the truth.
            self._unprofiled_us = min(*report.steps.unprofiled_us, self._unprofiled_us, self._quickest_profiled_us())
        # The step that estimates refer to.
        self.step_us = self._unprofiled_us or report.steps.mean_us

    def _quickest_profiled_us(self) -> float:
        overhead_us = self.total_us if self._attribution.clock == "host" else 0
        return max(float(np.min(self._profiled_us - overhead_us)), 1e-3)

    @cached_property
    def total_us(self) -> Floats:
        """The overhead in each step. It is assumed unless both kinds of step were timed without disturbance."""
        recording, events = self._recording, self._recording.events
        if self._unprofiled_us and not self._is_disturbed and self._attribution.clock == "device":
            return np.maximum(self._profiled_us - self._unprofiled_us, 0)
        if self._unprofiled_us and not self._is_disturbed:
            ops = count_by_step(recording, events.start_ns[events.kind == Kind.OP], len(self._profiled_us))
            excess_us = np.median((self._profiled_us - self._unprofiled_us) / np.maximum(ops, 1))
            return ops * min(max(float(excess_us), 0), self._most_us)
        total_us = guessed_cost_us(recording, len(self._profiled_us))
        if self._attribution.clock == "host":
            # The guess may be too high for a fast processor, and the program itself takes some time.
            total_us = np.minimum(total_us, self._profiled_us / 2)
        return total_us

    @property
    def is_measured(self) -> bool:
        """Whether `total_us` was measured."""
        return self.has_baseline and not self._is_disturbed

    @property
    def has_baseline(self) -> bool:
        """Whether any steps were timed without the profiler."""
        return self._unprofiled_us is not None

    @property
    def unexplained(self) -> float:
        """The ratio of the profiled step, after subtracting the overhead, to the unprofiled step."""
        if not self._unprofiled_us or self._attribution.clock != "host":
            return 1
        return median(self._profiled_us - self.total_us) / self._unprofiled_us

    def within_us(self, rows: Ints) -> Floats:
        """Return the overhead inside these pieces of host time, in proportion to the ops that start in them."""
        pieces, starts_ns = self._attribution.ledger.charges.pieces, self._op_starts_ns
        time_ns = pieces.time_ns[rows]
        ops = np.searchsorted(starts_ns, time_ns + pieces.duration_ns[rows]) - np.searchsorted(starts_ns, time_ns)
        each_us: Floats = self.total_us / np.maximum(
            count_by_step(self._recording, starts_ns, len(self._profiled_us)), 1
        )
        return np.bincount(pieces.step[rows], ops, len(each_us)) * each_us

    def typical_us(self, each_us: Floats) -> float:
        """Scale per-step times, from which overhead is already subtracted, to the unprofiled step.

        Return the median.
        """
        each_us = np.maximum(each_us, 0)
        if self._unprofiled_us and self._attribution.clock == "host":
            whole_us = np.maximum(self._profiled_us - self.total_us, 1e-3)
            scaled_us = each_us / whole_us * self._unprofiled_us
            each_us = _without_page_faults(each_us, whole_us, self.step_us, scaled_us) if self._is_paging else scaled_us
        return min(median(each_us), self.step_us)

    @cached_property
    def _op_starts_ns(self) -> Ints:
        events = self._recording.events
        starts_ns: Ints = events.start_ns[events.kind == Kind.OP]
        starts_ns.sort(kind="stable")
        return starts_ns


def _without_page_faults(each_us: Floats, whole_us: Floats, unprofiled_us: float, scaled_us: Floats) -> Floats:
    """Page faults slow only the ops that allocate, so they may have spared this work, or have fallen on it alone."""
    excess_us = np.maximum(whole_us - unprofiled_us, 0)
    was_spared = each_us <= np.minimum(excess_us, unprofiled_us) / 2
    took_all = whole_us - each_us <= _SAME_TIME * unprofiled_us
    return np.select([was_spared, took_all], [each_us, np.maximum(each_us - excess_us, 0)], scaled_us)


def median(values: Floats) -> float:
    """Return the low median, so that a cost seen in only one of two steps does not count."""
    return float(np.sort(values)[(len(values) - 1) // 2])
