"""How a function's time and its gradient's grow with a size."""

import math
import statistics

from backspan.bench.request import FEWEST_SIZES
from backspan.bench.schema import Sweep, SweepPoint

# Caches and allocators alone part two exponents by less.
_NOTABLE_EXPONENT = 0.3
# A sound gradient costs up to this many times its function, however that ratio moved on the way there.
_SOUND_RATIO = 8
# Over a narrower range of sizes, noise decides the slope.
_LEAST_SPAN = 2


def fit(argument: str, points: list[SweepPoint], stopped: str | None) -> Sweep:
    """Fixed costs flatten the small sizes, so only the largest are fitted: a fourfold range, or three sizes."""
    fitted = [
        one for at, one in enumerate(points) if len(points) - at <= FEWEST_SIZES or 4 * one.size >= points[-1].size
    ]
    if len(fitted) < FEWEST_SIZES or fitted[-1].size < _LEAST_SPAN * fitted[0].size:
        verdict = f"Growth is unknown: it takes {FEWEST_SIZES} sizes, the largest at least twice the smallest."
        return Sweep(argument, points, None, None, None, None, verdict, stopped)
    log_sizes = [math.log(one.size) for one in fitted]
    primal = statistics.linear_regression(log_sizes, [math.log(one.primal_us) for one in fitted]).slope
    gradient = statistics.linear_regression(log_sizes, [math.log(one.gradient_us) for one in fitted]).slope
    ratios = [one.gradient_us / one.primal_us for one in fitted]
    has_tripled = ratios[-1] >= 3 * min(one.gradient_us / one.primal_us for one in points)
    is_steeper = gradient - primal >= (_NOTABLE_EXPONENT / 2 if has_tripled else _NOTABLE_EXPONENT)
    # One odd size makes a slope too, but not a ratio that rises all the way.
    is_faster = is_steeper and ratios[-1] > _SOUND_RATIO and ratios[0] < statistics.median(ratios) < ratios[-1]
    powers = f"{argument}^{gradient:.1f} against {argument}^{primal:.1f}".replace("^-0.0", "^0.0")
    if is_faster:
        opening = f"The gradient grows faster than the function: as {powers}."
    elif is_steeper:
        opening = f"The gradient's curve is steeper, {powers}, but a step in cost could explain it. Try larger sizes."
    else:
        opening = f"The gradient does not grow notably faster than the function: as {powers}."
    costs = (
        f"It costs {ratios[0]:,.1f} times the function at {argument}={fitted[0].size}, "
        f"and {ratios[-1]:,.1f} times at {argument}={fitted[-1].size}."
    )
    conclusion = None if is_steeper and not is_faster else is_faster
    return Sweep(argument, points, primal, gradient, fitted[0].size, conclusion, f"{opening} {costs}", stopped)
