"""The interval for interleaved pairs of processes, which stays valid if it is looked at after every pair.

Each look uses a t interval at a stricter level than 5%. The levels are such that, for normal data of any variance, at
least one look from the 2nd pair to the 100th misses the truth less than once in twenty times.
"""

import math

import numpy as np

from backspan.comparison.estimate import Floats

# A look's level is the smaller of the first, and the second divided by the number of pairs.
_FIRST_LEVEL = 0.0075
_LEVEL_BY_PAIRS = 0.05
# The share of a pair's steps that is cut from each end, as a busy machine delays some steps greatly.
_TRIMMED = 0.2


def look_level(pairs: int) -> float:
    """Return the two-sided significance level of the look after this many pairs."""
    return min(_FIRST_LEVEL, _LEVEL_BY_PAIRS / pairs)


def typical_change(base_us: Floats, new_us: Floats) -> tuple[float, float]:
    """Return the trimmed mean of the log ratios of one pair's steps, and its variance.

    Steps of the same number ran next to each other in time, and usually on the same batch.
    """
    count = min(len(base_us), len(new_us))
    ratios = np.sort(np.log(new_us[:count] / base_us[:count]))
    cut = int(_TRIMMED * count)
    kept = ratios[cut : count - cut]
    # Tukey and McLaughlin's variance of a trimmed mean.
    winsorized = np.clip(ratios, kept[0], kept[-1])
    variance = winsorized.var() * count / max(len(kept) * (len(kept) - 1), 1)
    return float(kept.mean()), float(variance)


def overall_change(base_us: Floats, new_us: Floats) -> float:
    """Return the log ratio of one pair's mean steps. Each side's slowest is left out, so one pause cannot decide."""
    count = min(len(base_us), len(new_us))
    ours, theirs = (np.sort(steps_us[:count])[: max(count - 1, 1)].mean() for steps_us in (base_us, new_us))
    return math.log(theirs / ours)
