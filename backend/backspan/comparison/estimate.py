"""Estimates the difference between two runs, with its standard error.

Each process counts as one observation, however many steps it ran, because its steps are not independent.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from backspan.comparison.t_distribution import critical_value, two_sided_p_value
from backspan.model.report import StepTimes

Floats = NDArray[np.float64]
Source = Literal["paired repeats", "repeats", "history", "floor"]
# A mean time, with its value in each step where that is known.
Term = tuple[float, list[float]]
# The standard deviation of log step time between processes, where neither repeats nor a history measure it.
ASSUMED_SIGMA = 0.15
# A floor on that standard deviation, since a few processes can agree closely by luck.
_LEAST_SIGMA = 0.005
# Degrees of freedom that make the t distribution normal, for a standard deviation that is assumed.
_EXACT_FREEDOM = 10**6
# The sample variance of three repeats exceeds this multiple of the true variance once in twenty times.
_MOST_VARIANCE_RATIO = 3.0


@dataclass(frozen=True)
class Noise:
    """The standard deviation of log step time over a series' runs, and its degrees of freedom."""

    sigma: float
    freedom: float
    runs: int


@dataclass(frozen=True)
class Sample:
    """Logarithms of times from one run. `values` has a row for each quantity and a column for each process."""

    values: Floats
    # The variance of a single process's value, estimated from the scatter of its steps.
    step_variance: Floats


@dataclass(frozen=True)
class Estimate:
    difference: Floats
    error: Floats
    freedom: Any
    source: Source
    # A floor on the standard error. It is known and not estimated, so the normal distribution applies to it.
    least_error: float = 0.0

    def margin(self, level: float = 0.05) -> Floats:
        """Return the half-width of the confidence interval that misses with the probability `level`."""
        measured = critical_value(self.freedom, level) * self.error
        margin: Floats = np.maximum(measured, critical_value(_EXACT_FREEDOM, level) * self.least_error)
        return margin

    @property
    def p_value(self) -> Floats:
        """The two-sided p-value of the difference."""
        measured = two_sided_p_value(self.freedom, self.difference / np.maximum(self.error, 1e-12))
        at_least = two_sided_p_value(_EXACT_FREEDOM, self.difference / max(self.least_error, 1e-12))
        p_value: Floats = np.maximum(measured, at_least)
        return p_value


def estimate(base: Sample, new: Sample, paired: bool, noise: Noise | None, level: float = 0.05) -> Estimate:
    """`level` is that of the interval which the caller will take."""
    difference = new.values.mean(1) - base.values.mean(1)
    counts = base.values.shape[1], new.values.shape[1]

    def assuming(sigma: float) -> Floats:
        """Return the standard error for this sigma, or for a side's own scatter where that is larger."""
        variances = (
            np.maximum(sigma**2, side.values.var(1, ddof=1)) / count if count > 1 else sigma**2 + side.step_variance
            for side, count in zip((base, new), counts, strict=True)
        )
        error: Floats = np.sqrt(sum(variances))
        return error

    sigma = max(noise.sigma, 2 * _LEAST_SIGMA) if noise else ASSUMED_SIGMA
    assumed = Estimate(
        difference, assuming(sigma), noise.freedom if noise else _EXACT_FREEDOM, "history" if noise else "floor"
    )
    if min(counts) < 2:
        return assumed
    least = _LEAST_SIGMA * math.sqrt(1 / counts[0] + 1 / counts[1])
    if paired and counts[0] == counts[1]:
        error = (new.values - base.values).std(1, ddof=1) / math.sqrt(counts[0])
        measured = Estimate(difference, error, counts[0] - 1, "paired repeats", least)
    else:
        # The Welch-Satterthwaite degrees of freedom.
        parts = [side.values.var(1, ddof=1) / count + 1e-24 for side, count in zip((base, new), counts, strict=True)]
        freedom = sum(parts) ** 2 / sum(part**2 / (count - 1) for part, count in zip(parts, counts, strict=True))
        measured = Estimate(difference, np.sqrt(sum(parts)), freedom, "repeats", least)
    # Two or three repeats estimate their own scatter poorly, and must not give a wider interval than one run would.
    if min(counts) > 3:
        return measured
    is_better = _fits(base, sigma) & _fits(new, sigma) & (measured.error <= assumed.error)
    is_better &= assumed.margin(level) < measured.margin(level)
    return Estimate(
        difference,
        np.where(is_better, assumed.error, measured.error),
        np.where(is_better, assumed.freedom, measured.freedom),
        assumed.source if is_better.all() else measured.source,
        least,
    )


def _fits(side: Sample, sigma: float) -> NDArray[np.bool_]:
    """Tell whether the scatter of a side's processes is plausible if `sigma` is the true one."""
    fits: NDArray[np.bool_] = side.values.var(1, ddof=1) <= _MOST_VARIANCE_RATIO * sigma**2
    return fits


def by_process(steps: list[float], counts: list[int]) -> list[Floats]:
    """Split a run's steps by process. `counts` is empty for a run of one process."""
    return [part for part in np.split(np.array(steps, np.float64), np.cumsum(counts[:-1], dtype=np.int64)) if len(part)]


def process_means(steps: StepTimes, quantities: list[list[Term]]) -> tuple[Floats, Floats]:
    """Return each quantity's mean in each process, and the variance that its steps' scatter gives to its whole mean.

    A quantity is a sum of terms. Only those with per-step values are expanded, to bound the memory.
    """
    count = steps.count
    steady_us = np.array(
        [sum(us for us, each_us in terms if len(each_us) != count) for terms in quantities], np.float64
    )
    lists = [(at, each_us) for at, terms in enumerate(quantities) for _, each_us in terms if len(each_us) == count]
    varying, owners = np.unique(np.array([at for at, _ in lists], np.int64), return_inverse=True)
    steps_us = np.zeros((len(varying), count))
    np.add.at(steps_us, owners, np.array([each_us for _, each_us in lists], np.float64).reshape(len(lists), count))
    places = by_process(list(range(count)), steps.by_process)
    values, variance = np.repeat(steady_us[:, None], len(places), 1), np.zeros(len(quantities))
    values[varying] += np.stack([steps_us[:, place.astype(np.int64)].mean(1) for place in places], 1)
    variance[varying] = steps_us.var(1) / max(count - 1, 1)
    return values, variance
