"""Keeps a measured process loaded with the workload, also after a strategy has brought the last one down."""

import sys
import time
from typing import Any

from backspan.bench.budget import Budget
from backspan.bench.child import Child
from backspan.bench.setbacks import Setback


def tell(progress: str) -> None:
    print(f"backspan: {progress}", file=sys.stderr, flush=True)


class Loaded:
    def __init__(self, child: Child, budget: Budget, keywords: dict[str, int]) -> None:
        self.budget = budget
        self.memory_limit_bytes = child.memory_limit_bytes
        self._child, self._keywords = child, keywords
        started = time.monotonic()
        self.facts = child.ask("load", budget.load_s, keywords=keywords)
        self.load_s = time.monotonic() - started

    def ask(self, question: str, limit_s: float, **details: object) -> Any:
        self.revive()
        return self._child.ask(question, min(limit_s, self.budget.left_s), **details)

    def revive(self) -> None:
        if self._child.is_alive:
            return
        if self.budget.left_s < self.load_s:
            raise self.out_of_time()
        try:
            self._child.ask("load", min(self.budget.load_s, self.budget.left_s), keywords=self._keywords)
        except Setback as setback:
            self._child.stop()
            raise Setback("time", f"The workload could not be loaded again. {setback.reason}") from setback

    def out_of_time(self) -> Setback:
        return Setback("time", f"No time was left for it in the budget of {self.budget.total_s:g} s.")
