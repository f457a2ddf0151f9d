"""Takes pairs of measurements for as long as a budget lasts, and sums their ratios up."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    seconds: float
    # Whatever they take.
    least_pairs: int

    def pairs(self) -> Iterator[int]:
        """Numbers the pairs. Whoever measures swaps the order in the odd ones."""
        began, count = time.monotonic(), 0
        while count < self.least_pairs or (time.monotonic() - began) * (count + 1) / count < self.seconds:
            yield count
            count += 1


def interval(values: list[float]) -> tuple[float, float] | None:
    """Holds the true median 95% of the time, whatever the distribution. Fewer than six values give none."""
    count = len(values)
    outside = sum(sum(math.comb(count, one) for one in range(rank + 1)) / 2**count <= 0.025 for rank in range(count))
    return (sorted(values)[outside - 1], sorted(values)[-outside]) if outside else None


def summary(ratios: list[float], least: float, most: float) -> str:
    """The median ratio, its interval, and whether that lies within the target."""
    target = f"target {f'{least:g} to' if least else 'at most'} {most:g}"
    median = f"{statistics.median(ratios):.3f}"
    if (bounds := interval(ratios)) is None:
        return f"{median} (range {min(ratios):.3f} to {max(ratios):.3f}); {target}: too few pairs to say"
    low, high = bounds
    verdict = "met" if least <= low and high <= most else "missed" if high < least or low > most else "too noisy to say"
    return f"{median} ({low:.3f} to {high:.3f}); {target}: {verdict}"
