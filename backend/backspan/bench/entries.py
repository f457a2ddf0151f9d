"""Finds for each strategy a method that works within the limits, and checks its result."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

from backspan.bench.loaded import Loaded, tell
from backspan.bench.setbacks import Setback

# Time is kept back for this many calls of each strategy that is ready: for an interval, and for its memory.
_RESERVED_CALLS = 10
_MOST_RESERVED_SHARE = 0.5


@dataclass
class Entry:
    """A strategy that is ready to be timed."""

    name: str
    # All that a fresh process needs to run it again.
    plan: dict[str, Any]
    method: str
    call_s: float
    compile_s: float | None = None
    max_error: float | None = None
    agrees: bool | None = None
    notes: list[str] = field(default_factory=list)
    turns_us: list[float] = field(default_factory=list)
    peak_bytes: int | None = None


class Entries:
    def __init__(self, loaded: Loaded) -> None:
        self.ready: dict[str, Entry] = {}
        self.skipped: dict[str, str] = {}
        self.warnings: list[str] = []
        self._loaded = loaded
        self._has_reference = True

    def prepare(self, name: str) -> None:
        tell(f"preparing {name}")
        reasons = {}
        try:
            self._loaded.revive()
            allowance_s = self._allowance_s(name)
            deadline = time.monotonic() + allowance_s
            for method in self._loaded.ask("methods", allowance_s, strategy=name, ready=list(self.ready)):
                self._loaded.revive()
                try:
                    return self._try(name, method, deadline)
                except Setback as setback:
                    reasons[setback.reason] = method["label"]
                    if setback.cause == "time":
                        break
        except Setback as setback:
            reasons[setback.reason] = "Then"
        labelled = (f"{label}: {reason}" if len(reasons) > 1 else reason for reason, label in reasons.items())
        return self.skip(name, " ".join(labelled))

    def skip(self, name: str, reason: str) -> None:
        self.ready.pop(name, None)
        self.skipped[name] = reason

    def _allowance_s(self, name: str) -> float:
        budget = self._loaded.budget
        calls_s = _RESERVED_CALLS * sum(entry.call_s for entry in self.ready.values())
        # Nothing is worth keeping back at the cost of reverse mode.
        reserved_s = self._loaded.load_s + min(calls_s, _MOST_RESERVED_SHARE * budget.total_s) * (name != "reverse")
        allowance_s = min(budget.compile_s if self._compiles(name) else budget.prepare_s, budget.left_s - reserved_s)
        if allowance_s < 1:
            raise self._loaded.out_of_time()
        return allowance_s

    def _compiles(self, name: str) -> bool:
        return name == "compile" or "julia" in self._loaded.facts["problem"]["environment"]

    def _try(self, name: str, method: dict[str, Any], deadline: float) -> None:
        limits = {"call_limit_s": self._loaded.budget.call_s, "memory_limit_bytes": self._loaded.memory_limit_bytes}
        found = self._loaded.ask("prepare", deadline - time.monotonic(), plan=method["plan"], **limits)
        self.ready[name] = entry = Entry(name, **found)
        if name == "reverse":
            entry.max_error, entry.agrees = 0.0, True
        if name != "primal":
            self._check(entry)

    def _check(self, entry: Entry) -> None:
        """A question of its own, so that a strategy is not blamed for what reverse mode does to the process."""
        if self._has_reference:
            reverse = self.ready.get("reverse")
            try:
                found = self._loaded.ask(
                    "check", self._loaded.budget.prepare_s, plan=entry.plan, reverse=reverse and reverse.plan
                )
            except Setback as setback:
                self._has_reference = False
                self.warnings.append(f"Some errors are unknown, as reverse mode gave no result. {setback.reason}")
            else:
                entry.max_error, entry.agrees = found["max_error"], found["agrees"]
                entry.notes += found["notes"]
                self.warnings += [warning for warning in found["warnings"] if warning not in self.warnings]

    def measure_memory(self) -> None:
        """After the timing, which the means of watching memory could disturb."""
        for entry in self.ready.values():
            limit_s = min(self._loaded.budget.prepare_s, self._loaded.budget.left_s)
            if 2 * entry.call_s < limit_s:
                with contextlib.suppress(Setback):
                    entry.peak_bytes = self._loaded.ask("peak", limit_s, plan=entry.plan)
