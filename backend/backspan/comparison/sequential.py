"""The interval for interleaved pairs of processes, which stays valid if it is looked at after every pair.

Each look uses a t interval at a stricter level than 5%. The levels are such that, for normal data of any variance, at
least one look from the 2nd pair to the 100th misses the truth less than once in twenty times.
"""

import numpy as np

from backspan.comparison.estimate import Floats

# A look's level is the smaller of the first, and the second divided by the number of pairs.
_FIRST_LEVEL = 0.0075
_LEVEL_BY_PAIRS = 0.05
# The share of a pair's steps that is cut from each end, as a busy machine delays some steps greatly.
_TRIMMED = 0.2
# A step of this many times the median is slow.
_SLOW_STEP = 1.5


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


def overall_changes(pairs: list[tuple[Floats, Floats]]) -> Floats:
    """Return the log ratio of each pair's mean steps.

    Each side's slowest step is left out, so that one pause cannot decide, unless that step is slow in every pair.
    """
    counts = [min(len(ours), len(theirs)) for ours, theirs in pairs]
    means = [_means([pair[side][:count] for pair, count in zip(pairs, counts, strict=True)]) for side in (0, 1)]
    changes: Floats = np.log(means[1] / means[0])
    return changes


def _means(processes: list[Floats]) -> Floats:
    recurs = np.ones(max(map(len, processes)), np.bool_)
    seen = np.zeros(len(recurs), np.int64)
    for steps_us in processes:
        recurs[: len(steps_us)] &= steps_us > _SLOW_STEP * np.median(steps_us)
        seen[: len(steps_us)] += 1
    recurs &= seen > 1
    means = []
    for steps_us in processes:
        slowest = int(steps_us.argmax())
        means.append((steps_us if recurs[slowest] or len(steps_us) == 1 else np.delete(steps_us, slowest)).mean())
    return np.array(means)
