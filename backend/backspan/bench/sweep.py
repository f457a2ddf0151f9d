"""Times a function and its gradient at growing sizes, for as long as the budget lasts."""

import contextlib
import math
import time

from backspan.bench import growth
from backspan.bench.budget import Budget
from backspan.bench.child import Child
from backspan.bench.loaded import tell
from backspan.bench.schema import Sweep, SweepPoint
from backspan.bench.setbacks import Setback, seconds

_FEWEST_PASSES, _MOST_PASSES = 3, 9
_ENOUGH_SHARE = 0.15
# A visit to a size loads it and warms up, which costs about as much as this many calls.
_CALLS_A_VISIT = 4
# For each size, the times of the function and of its gradient at each visit.
_Visits = dict[int, list[list[float]]]


def run_sweep(child: Child, budget: Budget, argument: str, sizes: list[int]) -> Sweep:
    """Passes over the sizes several times, since a slow spell of the machine at one size would bend the curve."""

    def visit(size: int) -> list[float]:
        child.ask("load", budget.left_s, keywords={argument: size})
        return [child.ask("turn", budget.left_s, plan=plan) for plan in child.ask("sweep_plans", budget.left_s)]

    visits: _Visits = {}
    stopped, started = None, time.monotonic()
    for size in sizes:
        try:
            repeat_s = (_FEWEST_PASSES - 1) * (time.monotonic() - started)
            needed_s = _FEWEST_PASSES * _predicted_visit_s(_points(visits), size)
            if len(visits) >= _FEWEST_PASSES and needed_s + repeat_s > budget.left_s:
                raise Setback("time", f"It would take about {seconds(needed_s)}, more than the budget has room for.")
            tell(f"sweeping {argument}={size}")
            visits[size] = [visit(size)]
        except Setback as setback:
            stopped = f"The sweep stopped at {argument}={size}. {setback.reason}"
            break
    tell("passing over the sizes again")
    with contextlib.suppress(Setback):
        for done in range(1, _MOST_PASSES):
            if done >= _FEWEST_PASSES and time.monotonic() - started > _ENOUGH_SHARE * budget.total_s:
                break
            for size, made in visits.items():
                made.append(visit(size))
    return growth.fit(argument, _points(visits), stopped)


def _points(visits: _Visits) -> list[SweepPoint]:
    """Of each size's visits the quickest counts, since a disturbance only adds time."""
    return [SweepPoint(size, *map(min, zip(*made, strict=True))) for size, made in visits.items()]


def _predicted_visit_s(points: list[SweepPoint], size: int) -> float:
    if len(points) < 2:
        return 0
    before, last = points[-2:]
    exponent = math.log(last.gradient_us / before.gradient_us) / math.log(last.size / before.size)
    call_s = (last.primal_us + last.gradient_us) / 1e6 * math.pow(size / last.size, min(max(exponent, 0), 2))
    return _CALLS_A_VISIT * call_s
