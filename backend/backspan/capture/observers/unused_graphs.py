"""Finds a program that records graphs and keeps them, but never runs a backward pass."""

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from backspan.capture.observers.base import CaptureParts, Observer
from backspan.model.observed.all import Observed
from backspan.model.observed.script_state import UnusedGraphs

_LEAST_GRAPHS = 8
_MOST_GRAPHS = 256


class UnusedGraphObserver(Observer):
    """Such a program never leaves the warm-up, since its live graphs suggest that a backward pass is still to come."""

    subject = "which graphs are never used"

    def __init__(self, parts: CaptureParts) -> None:
        super().__init__(parts)
        self._graphs: deque[weakref.ref[object]] = deque(maxlen=_MOST_GRAPHS)
        self._found: UnusedGraphs | None = None
        self._has_backward = False

    def backward_begins(self, roots: Sequence[Any]) -> None:
        self._has_backward = True

    def module_returned(self, graph: weakref.ref[object] | None) -> None:
        if graph is None or self._has_backward:
            return
        self._graphs.append(graph)
        alive = sum(one() is not None for one in self._graphs)
        is_piling = alive >= max(_LEAST_GRAPHS, len(self._graphs) / 2)
        self._found = UnusedGraphs(self.parts.calling_site(), alive) if is_piling else None

    def add_to(self, observed: Observed) -> None:
        # A program with an optimizer means to train, and may have failed before its first backward pass.
        if not (self._has_backward or self.parts.optimizers.keys()):
            observed.state.unused_graphs = self._found
