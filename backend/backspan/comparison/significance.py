"""Tests the rows of a table for a change, on logarithms as the verdict does, and apart from the machine's speed."""

from dataclasses import replace

import numpy as np

from backspan.comparison.estimate import Floats, Noise, Sample, Term, estimate, process_means
from backspan.comparison.machine import UnchangedWork
from backspan.comparison.verdict import are_paired
from backspan.model.columns import Mask
from backspan.model.report import Report

# A change matters only if it reaches both these shares: of the faster run's step, and of the row itself.
OF_STEP = 0.01
OF_ROW = 0.05
_FALSE_DISCOVERIES = 0.05
# A row's logarithm is taken after adding this multiple of its smaller side.
_OFFSET = 0.5


class RowTest:
    def __init__(self, base: Report, new: Report, noise: Noise | None) -> None:
        self._steps, self._noise, self._are_paired = (base.steps, new.steps), noise, are_paired(base, new)
        self._least_us = max(OF_STEP * min(base.steps.mean_us, new.steps.mean_us), 1e-3)
        work = UnchangedWork.of(base, new)
        self._slowness = work.slowness() if work and (self._are_paired or work.common_movement()) else None

    def significant(self, base: list[list[Term]], new: list[list[Term]], suspects: Mask) -> Mask:
        """`suspects` marks the quantities that are known to do other work than before.

        They are tested as a family of their own, so that the many rows which did not change cannot hide them.
        """
        means = [process_means(steps, side) for steps, side in zip(self._steps, (base, new), strict=True)]
        base_us, new_us = (np.array([sum(us for us, _ in terms) for terms in side], np.float64) for side in (base, new))
        p_value = self._p_value(means, (np.zeros(1), np.zeros(1)), new_us - base_us)
        if self._slowness:
            relative = self._p_value(means, self._slowness, new_us - base_us)
            # In interleaved runs even a change of all rows alike is the code's, so either test will do. In other runs
            # a row must also stand out from the work that did not change.
            p_value = 2 * np.minimum(p_value, relative) if self._are_paired else np.maximum(p_value, relative)
        larger_us = np.maximum(np.abs(base_us), np.abs(new_us))
        tested = larger_us >= self._least_us
        found = _discoveries(p_value, tested & suspects) | _discoveries(p_value, tested & ~suspects)
        found &= np.abs(new_us - base_us) >= np.maximum(self._least_us, OF_ROW * larger_us)
        return found

    def _p_value(self, means: list[tuple[Floats, Floats]], slowness: tuple[Floats, Floats], delta_us: Floats) -> Floats:
        """Test the times at a common speed. A change in the other direction than `delta_us` does not count."""
        # The offset gives a row that one run lacks a logarithm, and keeps the smaller side's scatter from growing
        # without bound there. The gain undoes its effect on the size of a small change.
        smaller_us = np.maximum(np.minimum(means[0][0].mean(1), means[1][0].mean(1)), 0)
        offset_us, gain = self._least_us + _OFFSET * smaller_us, 1 + _OFFSET
        samples = []
        for (values_us, variance), logs in zip(means, slowness, strict=True):
            steady_us = np.maximum(values_us, 0) / np.exp(logs) + offset_us[:, None]
            step_variance = variance * (gain / (np.abs(values_us).mean(1) + offset_us)) ** 2
            samples.append(Sample(gain * np.log(steady_us), step_variance))
        found = estimate(samples[0], samples[1], self._are_paired, self._noise)
        count = samples[0].values.shape[1]
        if found.source == "repeats" and count == samples[1].values.shape[1]:
            # A row that did not change scatters alike in both runs, so Student's degrees of freedom apply.
            found = replace(found, freedom=np.maximum(found.freedom, 2 * count - 2))
        return np.where(found.difference * delta_us > 0, found.p_value, 1.0)


def _discoveries(p_value: Floats, tested: Mask) -> Mask:
    """Control the false discovery rate by Benjamini-Hochberg, over the tested quantities."""
    ordered = np.sort(p_value[tested])
    passing = ordered[ordered <= _FALSE_DISCOVERIES * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    found: Mask = tested & (p_value <= passing.max(initial=-1))
    return found
