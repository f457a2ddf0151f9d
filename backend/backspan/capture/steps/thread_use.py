"""Finds out in the warm-up whether other threads run a part of the step."""

import threading
from collections.abc import Sequence
from itertools import islice
from typing import Any

from backspan.capture.autograd.graph import reachable_nodes
from backspan.capture.hooks.graph_internals import node_sequence_number
from backspan.capture.hooks.torch_internals import sequence_number
from backspan.capture.light.node_timer import is_leaf

_MOST_PASSES, _MOST_NODES = 3, 20_000


class ThreadUse:
    def __init__(self) -> None:
        self._has_foreign_nodes = self._has_other_trainer = False
        self._passes = 0
        self._first_sequence = sequence_number()
        self._started = False
        # For each signal that may have ended a step, whether a thread was started before it.
        self._started_by_signal: list[bool] = []

    def is_shared(self, signals_per_step: int) -> bool:
        """Return whether other threads make nodes for this one or, with no graph, whether each step starts threads."""
        if not self._passes:
            return any(self._started_by_signal[1:][-max(signals_per_step, 1) :])
        return self._has_foreign_nodes and not self._has_other_trainer

    def worker_ends(self) -> None:
        self._has_foreign_nodes |= bool(self._passes and sequence_number())

    def other_thread_trains(self) -> None:
        self._has_other_trainer = True

    def thread_starts(self) -> None:
        self._started = True

    def signal(self) -> None:
        self._started_by_signal.append(self._started)
        self._started = False

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        """Each thread numbers its own nodes, so another's show as numbers that repeat or are out of range."""
        self._passes += 1
        if (
            self._has_foreign_nodes
            or self._passes > _MOST_PASSES
            or not (self._started or threading.active_count() > 1)
        ):
            return
        nodes = islice(reachable_nodes(roots), _MOST_NODES)
        own = range(self._first_sequence, sequence_number())
        numbers = [node_sequence_number(node) for node in nodes if not is_leaf(node)]
        self._has_foreign_nodes = len(set(numbers)) < len(numbers) or any(number not in own for number in numbers)
