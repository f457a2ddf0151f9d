"""A limit on the peak, and the plans that meet it. This file imports little, because commands check the limit early."""

import re
from dataclasses import dataclass
from typing import Literal

from backspan.errors import InputError
from backspan.model.memory import MemoryPlan, MemoryPool

_LIMIT = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+) *(%|B|[KMGT](?:iB|B)?)", re.IGNORECASE)
# A plan that is predicted to have this much to spare goes before one that is not.
_MARGIN = 0.02
_MOST_SHOWN = 4


@dataclass(frozen=True)
class MemoryLimit:
    amount: float
    is_percent: bool

    @classmethod
    def parse(cls, text: str) -> "MemoryLimit":
        """Read `8GiB`, `500 MB` or `70%`. `8G` is in powers of 1,024, as `ulimit` and Docker have it."""
        found = _LIMIT.fullmatch(text.strip())
        if found is None or not float(found[1]):
            raise InputError(f"--fit takes a size such as 8GiB, or a share of the peak such as 70%, not {text!r}.")
        unit = found[2].upper()
        if unit == "%":
            return cls(float(found[1]), True)
        base = 1000 if len(unit) == 2 else 1024
        return cls(float(found[1]) * base ** "BKMGT".index(unit[0]), False)

    def bytes_of(self, peak_bytes: int) -> int:
        return round(peak_bytes * self.amount / 100 if self.is_percent else self.amount)


@dataclass
class Trial:
    """A plan of checkpointing that was run, in turns with the script as it is."""

    plan: MemoryPlan
    peak_bytes: int | None
    # The planned run's step multiplied by the measured ratio, and that figure's 95% interval.
    step_us: float
    interval_us: list[float]
    gradients: Literal["match", "differ", "unknown"]
    gradients_reason: str


@dataclass
class Fit:
    limit_bytes: int
    peak_bytes: int
    # The step with no profiler, which the plans' predictions start from.
    step_us: float
    # Those that meet the limit, best first, with one for each set of methods. It is empty if the run fits as it is.
    plans: list[MemoryPlan]
    # If none meets the limit, the plan with the lowest peak.
    nearest: MemoryPlan | None
    trial: Trial | None = None
    # Why a plan that was tried is no longer among the plans.
    failed_trial: str | None = None


def fit_to(limit: MemoryLimit, pool: MemoryPool, step_us: float) -> Fit:
    """The dashboard's `memory/fit.ts` chooses in the same way."""
    limit_bytes = limit.bytes_of(pool.peak_bytes)
    if pool.peak_bytes <= limit_bytes:
        return Fit(limit_bytes, pool.peak_bytes, step_us, [], None)
    best: dict[tuple[str, ...], MemoryPlan] = {}
    for plan in sorted(
        (plan for plan in pool.plans if plan.peak_bytes <= limit_bytes),
        key=lambda plan: (plan.changes_training, plan.peak_bytes * (1 + _MARGIN) > limit_bytes, plan.step_us),
    ):
        methods = tuple(change.method for change in plan.changes)
        if not any(set(earlier) <= set(methods) for earlier in best):
            best[methods] = plan
    plans = [plan for at, (methods, plan) in enumerate(best.items()) if at < _MOST_SHOWN or methods == ("checkpoint",)]
    nearest = None if plans else min(pool.plans, key=lambda plan: plan.peak_bytes, default=None)
    return Fit(limit_bytes, pool.peak_bytes, step_us, plans, nearest)


def modules_to_try(plan: MemoryPlan) -> list[str]:
    """Return the modules of a plan that only checkpoints, which Backspan can run without an edit."""
    return plan.changes[0].modules if len(plan.changes) == 1 else []
