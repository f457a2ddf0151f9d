"""Finds the change points of a series of measurements, and how noisy it is between them.

Optimal partitioning (Jackson et al., 2005) of the logarithms proposes change points. Each must then pass a t-test
between its two sides, with a Bonferroni correction for the number of places where it could have been.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from backspan.comparison.estimate import Noise
from backspan.comparison.t_distribution import two_sided_p_value

_Floats = NDArray[np.float64]
# The fewest values in a segment.
_SHORTEST = 2
_LEAST_CHANGE = 0.02
# The significance level for a whole series, before the Bonferroni correction.
_FALSE_ALARMS = 0.005
# The significance level at which a later level still lies above the one before a rise.
_STILL_HIGHER = 0.01
_LEAST_SIGMA = 0.002
_FEWEST_FOR_NOISE = 8


@dataclass
class ChangePoint:
    # The index of the first value on the new level.
    index: int
    before: float
    after: float


@dataclass
class Rise:
    """A change point upwards that has lasted. `lowest` is the lowest level since, and `now` the latest."""

    index: int
    before: float
    lowest: float
    now: float


def lasting_rises(values: list[float]) -> list[Rise]:
    """Return the rises after which every level has stayed above the earlier one by more than the scatter explains."""
    if not (found := find_change_points(values)):
        return []
    logs, _ = _cleaned_logs(values)
    edges = [0, *(point.index for point in found), len(values)]
    means = [float(logs[start:end].mean()) for start, end in pairwise(edges)]
    return [
        Rise(point.index, point.before, min(later.after for later in found[level:]), found[-1].after)
        for level, point in enumerate(found)
        if all(
            means[later] > means[level] and _p_value(logs, edges, level, later) < _STILL_HIGHER
            for later in range(level + 1, len(means))
        )
    ]


def noise_of(values: list[float]) -> Noise | None:
    """Return the scatter of the values around their levels, or None where there are too few."""
    if len(values) < _FEWEST_FOR_NOISE:
        return None
    logs, _ = _cleaned_logs(values)
    edges = [0, *(point.index for point in find_change_points(values)), len(values)]
    squares = sum(float(np.var(logs[start:end])) * (end - start) for start, end in pairwise(edges))
    freedom = len(values) - len(edges) + 1
    return Noise(math.sqrt(squares / freedom), freedom, len(values))


def find_change_points(values: list[float]) -> list[ChangePoint]:
    """Find the changes among positive values. A level must last for two values, so a lone outlier is no change."""
    if len(values) < 3 * _SHORTEST:
        return []
    logs, sigma = _cleaned_logs(values)
    edges = _partition(logs / sigma, 3 * math.log(len(logs)))
    while len(edges) > 2:
        p_values = [_p_value(logs, edges, place - 1, place) for place in range(1, len(edges) - 1)]
        if max(p_values) < _FALSE_ALARMS / len(logs):
            break
        del edges[1 + p_values.index(max(p_values))]
    levels = [float(np.median(values[start:end])) for start, end in pairwise(edges)]
    return [ChangePoint(index, *pair) for index, pair in zip(edges[1:], pairwise(levels), strict=False)]


def _cleaned_logs(values: list[float]) -> tuple[_Floats, float]:
    """Return the logarithms with lone outliers replaced, and a robust estimate of their standard deviation."""
    logs = np.log(values)
    # Change points barely affect the differences of neighbours, and outliers barely affect their median.
    sigma = max(float(np.median(np.abs(np.diff(logs)))) / 0.954, _LEAST_SIGMA)
    # Replace the worst first, since an outlier makes its neighbours look like outliers too.
    for _ in logs:
        padded = np.concatenate([logs[2:3], logs, logs[-3:-2]])
        middle = np.median([padded[:-2], logs, padded[2:]], axis=0)
        worst = int(np.abs(logs - middle).argmax())
        if abs(logs[worst] - middle[worst]) <= 5 * sigma:
            break
        logs[worst] = middle[worst]
    return logs, sigma


def _partition(values: _Floats, penalty: float) -> list[int]:
    """Return the edges of the segments that minimise the squared error plus a penalty for each segment."""
    values = values - values.mean()
    sums, squares = (np.append(0, np.cumsum(terms)) for terms in (values, values**2))
    best, last = np.full(len(values) + 1, np.inf), np.zeros(len(values) + 1, np.int64)
    best[0] = 0
    for end in range(_SHORTEST, len(values) + 1):
        starts = np.arange(end - _SHORTEST + 1)
        costs = best[starts] + squares[end] - squares[starts] - (sums[end] - sums[starts]) ** 2 / (end - starts)
        last[end] = costs.argmin()
        best[end] = costs[last[end]] + penalty
    edges = [len(values)]
    while edges[0]:
        edges.insert(0, int(last[edges[0]]))
    return edges


def _p_value(logs: _Floats, edges: list[int], first: int, second: int) -> float:
    """Return the p-value of the difference between two segments, or 1 if it is too small to matter."""
    before, after = logs[edges[first] : edges[first + 1]], logs[edges[second] : edges[second + 1]]
    change = abs(float(after.mean() - before.mean()))
    if change < _LEAST_CHANGE:
        return 1
    freedom = len(logs) - len(edges) + 1
    variance = sum(float(np.var(logs[start:end])) * (end - start) for start, end in pairwise(edges)) / freedom
    error = max(math.sqrt(variance), _LEAST_SIGMA) * math.sqrt(1 / len(before) + 1 / len(after))
    return float(two_sided_p_value(freedom, change / error))
