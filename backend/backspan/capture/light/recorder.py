"""Records the ranges and the backward passes of a traced window that has no profiler."""

from array import array
from collections.abc import Callable, Iterable
from time import perf_counter_ns
from typing import Any

from backspan.capture.hooks.accelerator import accelerator_in_use
from backspan.capture.light.node_table import NodeTable
from backspan.capture.light.node_timer import NodeTimer
from backspan.runfile.contents import LightTrace


class LightRecorder:
    """Its times are those of the window's marks, on a clock that stands still while the capture works."""

    def __init__(self, mark: Callable[[], int], times_ns: "array[int]", sequences: "array[int]") -> None:
        """`mark` adds a mark to the window's `times_ns` and `sequences`, and returns its index."""
        self._mark, self._times_ns, self._sequences = mark, times_ns, sequences
        self._table = NodeTable()
        self._timer: NodeTimer | None = None
        self._ranges: list[tuple[str, int, int]] = []
        self._open: list[tuple[str, int]] = []
        self._pass_ns = (0, 0)
        self._has_device = False

    @property
    def has_nodes(self) -> bool:
        return bool(self._table.names)

    def range_begins(self, name: str) -> None:
        self._open.append((name, self._mark()))

    def range_ends(self, name: str) -> None:
        for index in reversed(range(len(self._open))):
            if self._open[index][0] == name:
                self._ranges.append((name, self._open.pop(index)[1], self._mark()))
                return

    def hook(self, roots: Iterable[Any]) -> None:
        self._timer = self._timer or NodeTimer()
        self._timer.hook(roots)

    def pass_begins(self, name: str) -> None:
        self.range_begins(name)
        self._pass_ns = perf_counter_ns(), 0

    def pass_ends(self, name: str) -> None:
        self._pass_ns = self._pass_ns[0], perf_counter_ns()
        self.range_ends(name)

    def collect(self, *, keeps_graph: bool) -> None:
        """Take in the nodes of the pass that has just ended."""
        if self._timer is None or not self._ranges:
            return
        nodes, began_ns = self._timer.take()
        if not keeps_graph:
            self.release_graph()
        # The two clocks differ by what the tracer spent on Python code inside the pass.
        (start_ns, end_ns), (_, first, last) = self._pass_ns, self._ranges[-1]
        first_ns = self._times_ns[first]
        scale = (self._times_ns[last] - first_ns) / max(end_ns - start_ns, 1)
        self._table.add(nodes, array("q", (first_ns + int((ns - start_ns) * scale) for ns in began_ns)))
        self._has_device |= accelerator_in_use()

    def release_graph(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.close()

    def stop(self) -> None:
        self.release_graph()
        self._ranges += [(name, first, len(self._times_ns) - 1) for name, first in self._open]
        self._open = []

    def trace(self, steps: list[tuple[int, int]]) -> LightTrace:
        table = self._table
        return LightTrace(
            steps,
            self._times_ns,
            self._sequences,
            self._ranges,
            table.columns,
            list(table.names),
            list(table.shapes),
            self._has_device,
        )
