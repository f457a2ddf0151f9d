"""Finds the autograd graphs that pile up from step to step, and the lines that keep them."""

import bisect
import gc
from collections import Counter, deque

from backspan.capture.autograd.live_graphs import (
    Collection,
    LiveGraphs,
    collections_holding,
    find_live_graphs,
    holds_a_graph_at_its_ends,
)
from backspan.capture.autograd.saved_tensors import saved_by, total_bytes
from backspan.capture.hooks.torch_internals import sequence_number
from backspan.capture.observers.base import Observer
from backspan.model.locations import Site
from backspan.model.observed.all import Observed
from backspan.model.observed.script_state import Keeper, KeptGraphs

# The nodes of this many steps must be alive. Fewer may be the last loss and the one before it.
_LEAST_STEPS = 3
_MOST_SAMPLED_TENSORS = 32


class KeptGraphObserver(Observer):
    """Counts the live nodes of earlier steps after the first detail step. If there are any, it follows the second.

    So a healthy program pays for one pass over its heap.
    """

    subject = "which graphs outlive their steps"

    def _reset(self) -> None:
        self.follows_lines = False
        # The sequence number at each boundary.
        self._boundaries: list[int] = []
        self._old_nodes = 0
        # The collections that hold attached tensors of earlier steps, each with its length.
        self._collections: list[tuple[Collection, int]] = []
        # For each collection that grew, by its id: the first line that added to it.
        self._growers: dict[int, tuple[Collection, int]] = {}
        # The sequence number at which each line that made nodes ended, and that line's label.
        self._ends: list[int] = []
        self._labels: list[int] = []
        self._found: KeptGraphs | None = None

    def detail_boundary(self) -> None:
        self._boundaries.append(sequence_number())
        if len(self._boundaries) == 2 and self._boundaries[0] < self._boundaries[1]:
            self._look_for_old_nodes()
        elif self.follows_lines:
            self.follows_lines = False
            self._found = self._growth()
            self._collections, self._growers = [], {}

    def line_ended(self, label: int) -> None:
        sequence = sequence_number()
        if not self._ends or sequence > self._ends[-1]:
            self._ends.append(sequence)
            self._labels.append(label)
        for collection, length in self._collections:
            if len(collection) > length:
                self._growers.setdefault(id(collection), (collection, label))

    def add_to(self, observed: Observed) -> None:
        observed.state.graphs = self._found

    def _look_for_old_nodes(self) -> None:
        began = self._boundaries[0]
        live = find_live_graphs()
        if live is None or live.count_before(began) < _LEAST_STEPS:
            return
        # Garbage in a cycle is freed sooner or later, and is no leak.
        del live
        gc.collect()
        if (live := find_live_graphs()) is None:
            return
        self._old_nodes, self.follows_lines = live.count_before(began), True
        old = [(number, tensor) for tensor, node in live.roots if (number := live.sequence[node]) < began]
        newest = tuple(tensor for _, tensor in sorted(old, key=lambda one: -one[0])[:_MOST_SAMPLED_TENSORS])
        del live, old
        self._collections = [(one, len(one)) for one in collections_holding(newest, _LEAST_STEPS)]

    def _growth(self) -> KeptGraphs | None:
        first, second, third = self._boundaries
        if second == third or (live := find_live_graphs()) is None:
            return None
        nodes = live.count_before(second)
        growth = nodes - self._old_nodes
        if growth <= 0 or nodes < _LEAST_STEPS * growth:
            return None
        keepers = self._keepers(live, second, third - second)
        saved = saved_by(
            (node for node, number in live.sequence.items() if first <= number < second),
            self.parts.labels.modules.values(),
        )
        # Old nodes that grow with no line to keep them belong to a window of steps whose graphs got larger.
        return KeptGraphs(nodes, growth, None if saved is None else total_bytes(saved), keepers) if keepers else None

    def _keepers(self, live: LiveGraphs, began: int, step_nodes: int) -> list[Keeper]:
        found: Counter[tuple[int, str | None, int | None]] = Counter()
        for collection, length in self._collections:
            if len(collection) > length and id(collection) in self._growers and holds_a_graph_at_its_ends(collection):
                most_items = collection.maxlen if isinstance(collection, deque) else None
                found[self._growers[id(collection)][1], type(collection).__name__, most_items] += 1
        for sequence in live.chain_ends(began, step_nodes):
            if (at := bisect.bisect_right(self._ends, sequence)) < len(self._labels):
                found[self._labels[at], None, None] += 1
        sites = {label: Site(*site) for (site, *_), label in self.parts.labels.ids.items() if site}
        # One line has a label for each module that runs it.
        by_line: Counter[tuple[Site | None, str | None, int | None]] = Counter()
        for (label, kind, most_items), count in found.items():
            by_line[sites.get(label), kind, most_items] += count
        return [Keeper(site, kind, count, most_items) for (site, kind, most_items), count in by_line.most_common()]
