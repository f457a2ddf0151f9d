"""Tells which line made a backward node, from the marks of the steps that were traced."""

import bisect
from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from backspan.capture.lines.labels import NO_LABEL
from backspan.capture.steps.profiler_window import ProfilerWindow

_MOST_WINDOWS = 4


class NodeLines:
    def __init__(self) -> None:
        # The columns of the latest windows. The windows themselves would keep their recordings in memory.
        self._traced: deque[tuple[Sequence[int], Sequence[int]]] = deque(maxlen=_MOST_WINDOWS)

    def follow(self, window: ProfilerWindow) -> None:
        self._traced.append((window.sequences, window.marks))

    def labels_of(self, nodes: set[int], step_ends: Sequence[int], *, is_tracing: bool) -> dict[int, int]:
        """Return each sequence number's label.

        A node of a step that was not traced is like the one in its place in the second step, if all steps had as many.
        """
        sizes = {end - start for start, end in pairwise(step_ends)}
        period = sizes.pop() if len(sizes) == 1 else 0
        labels = {node: self._traced_label(node, is_tracing) for node in nodes}
        for node in (node for node, label in labels.items() if label == NO_LABEL and period):
            if node < step_ends[-1] + period:
                labels[node] = self._traced_label(step_ends[0] + (node - step_ends[0]) % period, is_tracing)
        return labels

    def _traced_label(self, node: int, is_tracing: bool) -> int:
        for age, (sequences, marks) in enumerate(reversed(self._traced)):
            if sequences and sequences[0] <= node and (node < sequences[-1] or (is_tracing and not age)):
                return marks[bisect.bisect_right(sequences, node) - 1]
        return NO_LABEL
