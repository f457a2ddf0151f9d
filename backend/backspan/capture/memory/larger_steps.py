"""Notes whether a step whose memory was not recorded had a larger batch than the detail steps."""

import math
from collections.abc import Sequence
from typing import Any

from backspan.capture.hooks.graph_internals import node_gradient_shapes
from backspan.capture.observers.base import CaptureParts, Observer
from backspan.model.observed.all import Observed

# A loss is followed only by a few sums and scalings.
_MOST_NODES = 8


class LargerStepObserver(Observer):
    """The last tensor before the loss stands for the batch."""

    subject = "the sizes of the batches"

    def __init__(self, parts: CaptureParts) -> None:
        super().__init__(parts)
        self._latest = self._largest = self._largest_recorded = 0

    def backward_begins(self, roots: Sequence[Any]) -> None:
        nodes, self._latest = [getattr(root, "grad_fn", None) for root in roots[:1]], 0
        for _, node in zip(range(_MOST_NODES), nodes, strict=False):
            if node is not None:
                if (elements := max(map(math.prod, node_gradient_shapes(node)), default=0)) > 1:
                    self._latest, self._largest = elements, max(self._largest, elements)
                    return
                nodes += (following for following, _ in node.next_functions)

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        self._largest_recorded = max(self._largest_recorded, self._latest)

    def add_to(self, observed: Observed) -> None:
        observed.memory.had_larger_step = self._largest > self._largest_recorded > 0
