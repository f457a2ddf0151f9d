"""Decides whether a comparison passes a gate. Nothing passes unless that was shown."""

from dataclasses import dataclass
from typing import Literal

from backspan.comparison.schema import Comparison, Verdict
from backspan.errors import InputError

# No smaller change is ever called faster or slower, so no limit is stricter.
LEAST_CHANGE = 0.01
GateStatus = Literal["passed", "failed", "undecided"]
_FLAWS = {
    "script_failed": "failed",
    "stalled": "stopped taking steps",
    "out_of_memory": "ran out of memory",
    "damaged": "has lost events",
}


@dataclass(frozen=True)
class GateResult:
    status: GateStatus
    reason: str
    exit_status: int

    @property
    def title(self) -> str:
        return "The gate could not decide" if self.status == "undecided" else f"The gate {self.status}"


@dataclass(frozen=True)
class Gate:
    # The slowdown, in percent, at which the gate fails.
    fail_slower: float | None = None
    fail_gradients: bool = False
    allow_undecided: bool = False
    # The growth of the peak, in percent, beyond which the gate fails.
    fail_memory: float | None = None

    def __post_init__(self) -> None:
        for option, percent in (("--fail-slower", self.fail_slower), ("--fail-memory", self.fail_memory)):
            if percent is not None and not 0 <= percent < 10**6:
                raise InputError(f"{option} must be a percentage.")

    @property
    def is_set(self) -> bool:
        return self.fail_slower is not None or self.fail_gradients or self.fail_memory is not None

    def speed_status(self, verdict: Verdict, ratio: float, high: float) -> GateStatus:
        """`high` is the upper end of the ratio's interval."""
        if self.fail_slower is None:
            return "passed"
        if verdict == "slower" and ratio >= 1 + self.fail_slower / 100:
            return "failed"
        return "passed" if high <= 1 + max(self.fail_slower / 100, LEAST_CHANGE) else "undecided"

    def decide(self, comparison: Comparison) -> GateResult | None:
        """Return None if the gate checks nothing."""
        checks = [self._speed(comparison)] if self.fail_slower is not None else []
        checks += [_gradients(comparison)] if self.fail_gradients else []
        checks += [_memory(comparison, self.fail_memory)] if self.fail_memory is not None else []
        exits: dict[GateStatus, int] = {"failed": 1, "undecided": 0 if self.allow_undecided else 3, "passed": 0}
        for status, exit_status in exits.items():
            if reasons := [reason for found, reason in checks if found == status]:
                return GateResult(status, " ".join(reasons), exit_status)
        return None

    def _speed(self, comparison: Comparison) -> tuple[GateStatus, str]:
        ratio, high, limit = comparison.ratio, comparison.interval[1], f"the limit is {self.fail_slower:g}%."
        status = self.speed_status(comparison.verdict, ratio, high)
        if status == "failed":
            return status, f"NEW is {ratio - 1:.1%} slower, and {limit}"
        for title, side in (("NEW", comparison.new), ("BASE", comparison.base)):
            if side.flaw:
                return "undecided", f"{title} {_FLAWS[side.flaw]}, so its step may not be whole."
        if status == "passed":
            return status, f"NEW is {f'at most {high - 1:.1%}' if high > 1 else 'not'} slower, and {limit}"
        return status, f"NEW may be up to {high - 1:,.1%} slower, and {limit}"


def _memory(comparison: Comparison, percent: float) -> tuple[GateStatus, str]:
    base, new, delta_bytes = comparison.base, comparison.new, comparison.peak_delta_bytes
    if new.flaw == "out_of_memory":
        return "failed", "NEW ran out of memory."
    for title, side in (("NEW", new), ("BASE", base)):
        if side.flaw:
            return "undecided", f"{title} {_FLAWS[side.flaw]}, so its peak may not be that of a whole step."
        if not side.is_whole_peak:
            lack = "no memory figures" if side.peak_bytes is None else "a peak that leaves out what came before it"
            return "undecided", f"{title} has {lack}. A full recording by `backspan run` has the whole peak."
    if delta_bytes is None or not base.peak_bytes:
        return "undecided", "The two peaks are not of the same kind of memory."
    if comparison.are_peaks_unlike:
        return "undecided", "The steps differ in size, and the two peaks are of different batches. Fix their shape."
    growth = delta_bytes / base.peak_bytes
    change = f"is {growth:.1%} higher" if delta_bytes > 0 else "is no higher"
    status: GateStatus = "failed" if 100 * delta_bytes > percent * base.peak_bytes else "passed"
    return status, f"NEW's peak memory {change}, and the limit is {percent:g}%."


def _gradients(comparison: Comparison) -> tuple[GateStatus, str]:
    if comparison.gradients == "unknown":
        return "undecided", f"Whether the gradients agree is unknown. {comparison.gradients_reason}"
    return (
        ("failed", "The gradients differ.") if comparison.gradients == "differ" else ("passed", "The gradients match.")
    )
