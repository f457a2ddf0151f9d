"""Counts all that is alive at one moment, by kind and line. It needs no trace, so it works when memory has run out."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import FrameType

from torch import Tensor

from backspan.capture.autograd.graph import reachable_nodes
from backspan.capture.hooks.graph_internals import base_of
from backspan.capture.lines.labels import NO_LABEL, CodeLine
from backspan.capture.memory.holders import (
    Holder,
    find_holders,
    grown_since,
    latest_items,
    length_of,
    object_bytes,
    tensors_held,
)
from backspan.capture.memory.keeping_lines import keeping_line
from backspan.capture.memory.storages import Heap, Place, first_users, saved_in, storages_of
from backspan.capture.observers.base import CaptureParts
from backspan.model.locations import Site
from backspan.model.memory import KINDS, MemoryKind
from backspan.model.observed.memory import GrownVariable, TensorGroup

_MOST_GROUPS, _MOST_GROWN, _MOST_ITEMS = 2000, 5, 500_000
_LEAST_GROWN_BYTES = 1 << 20


@dataclass
class _Entry:
    size_bytes: int
    kind: MemoryKind
    # The sequence number of a node on its line, and the id of its module.
    node: int | None = None
    module: int | None = None
    variable: str | None = None
    site: CodeLine | None = None


class Inventory:
    """Each storage counts once, for the first reason that is found to keep it."""

    def __init__(self, parts: CaptureParts, frames: list[FrameType], device: int, old_nodes_end: int) -> None:
        """Nodes with a sequence number below `old_nodes_end` belong to graphs that should be gone."""
        self._parts, self._device, self._old_nodes_end = parts, device, old_nodes_end
        self._entries: dict[Place, _Entry] = {}
        self.grown: list[GrownVariable] = []
        heap = Heap.read(parts.labels.modules.values(), parts.optimizers.made_here())
        nodes = reachable_nodes(map(base_of, heap.tensors))
        users = first_users(nodes)
        for tensor, kind, parameter, module in heap.owned():
            self._claim([tensor], _Entry(0, kind, users.get(id(parameter)), None if module is None else id(module)))
        holders = find_holders(frames, parts.files)
        self._claim_growth(holders, _lines_of(frames, parts))
        # A data set is no activation, though the graph saves a view of it.
        for holder in holders:
            data = (one for one in _held_by(holder) if not one.requires_grad)
            self._claim(data, _Entry(0, "other", variable=holder.name))
        for sequence, tensor in sorted(saved_in(nodes), key=lambda pair: pair[0]):
            self._claim([tensor], _Entry(0, "activations", sequence))
        for holder in holders:
            self._claim(_held_by(holder), _Entry(0, "other", variable=holder.name))
        for tensor in heap.tensors:
            self._claim([tensor], _Entry(0, "other"))

    def groups(self, labels_of: Callable[[set[int]], dict[int, int]]) -> list[TensorGroup]:
        labels = self._parts.labels
        by_node = labels_of({one.node for one in self._entries.values() if one.node is not None})
        places = {label: (site, module) for (site, module, _), label in labels.ids.items()}
        module_sites = {module: site for site, module in reversed(places.values()) if module}
        names = {key: ".".join(filter(None, (one.root, one.path))) for key, one in labels.module_names().items()}
        sizes: defaultdict[tuple[MemoryKind, CodeLine | None, str | None, str | None], list[int]] = defaultdict(list)
        for one in self._entries.values():
            site, module = places.get(NO_LABEL if one.node is None else by_node[one.node], (None, None))
            site = one.site or site or module_sites.get(one.module or 0)
            sizes[one.kind, site, names.get(one.module or module or 0), one.variable].append(one.size_bytes)
        groups = [
            TensorGroup(kind, Site(*site) if site else None, module, variable, sum(each), len(each))
            for (kind, site, module, variable), each in sizes.items()
        ]
        groups.sort(key=lambda group: -group.bytes)
        groups, others = groups[:_MOST_GROUPS], groups[_MOST_GROUPS:]
        for kind in KINDS:
            if small := [group for group in others if group.kind == kind]:
                size_bytes, blocks = sum(it.bytes for it in small), sum(it.blocks for it in small)
                groups.append(TensorGroup(kind, None, None, None, size_bytes, blocks))
        return groups

    def _unclaimed(self, tensors: Iterable[Tensor]) -> dict[Place, int]:
        found = (pair for tensor in tensors for pair in storages_of(tensor).items())
        return {at: one.nbytes() for at, one in found if at.device == self._device and at not in self._entries}

    def _unclaimed_bytes(self, tensors: Iterable[Tensor]) -> int:
        return sum(self._unclaimed(tensors).values())

    def _claim(self, tensors: Iterable[Tensor], entry: _Entry) -> int:
        """Add those of the tensors' storages that nothing has claimed yet, and return their size."""
        new = self._unclaimed(tensors)
        self._entries |= {place: replace(entry, size_bytes=size_bytes) for place, size_bytes in new.items()}
        return sum(new.values())

    def _claim_growth(self, holders: list[Holder], ran: list[CodeLine]) -> None:
        """Claim what collections have gained since the warm-up, and the old graphs that any variable holds."""
        earlier = self._parts.earlier_lengths
        added = {id(one): length_of(one.value) - earlier[id(one.value)] for one in grown_since(holders, earlier)}
        grown = [one for one in holders if id(one) in added]
        # A list of views does not keep a data set that is held anyway.
        steady = [one for one in holders if not any(_is_in(one, other) or _is_in(other, one) for other in grown)]
        held_anyway = {place for one in steady for tensor in _held_by(one) for place in storages_of(tensor)}
        walked: set[object] = set()
        for holder in (*grown, *steady):
            count = added.get(id(holder), 0)
            new = list(tensors_held(latest_items(holder.value, count))) if count else []
            new = [one for one in new if not held_anyway & storages_of(one).keys()]
            nodes = reachable_nodes(map(base_of, _held_by(holder)), walked)
            old = [tensor for sequence, tensor in saved_in(nodes) if sequence < self._old_nodes_end]
            objects = object_bytes(holder.value, count) if count and self._device < 0 else 0
            if self._unclaimed_bytes(new + old) + objects < _LEAST_GROWN_BYTES:
                continue
            site = keeping_line(holder.key, ran, self._parts.files)
            # A variable that no line adds to holds graphs that do not pile up.
            if count or site:
                walked |= nodes
                tensor_bytes = self._claim(new, _Entry(0, "other", variable=holder.name, site=site))
                tensor_bytes += self._claim(old, _Entry(0, "activations", variable=holder.name, site=site))
                most_items = holder.value.maxlen if isinstance(holder.value, deque) else None
                at = Site(*site) if site else None
                self.grown.append(GrownVariable(holder.name, at, tensor_bytes, objects, most_items))
        self.grown = sorted(self.grown, key=lambda one: -one.tensor_bytes - one.object_bytes)[:_MOST_GROWN]


def _is_in(inner: Holder, outer: Holder) -> bool:
    return f"{inner.name}.".startswith((f"{outer.name}.", f"{outer.name}["))


def _lines_of(frames: list[FrameType], parts: CaptureParts) -> list[CodeLine]:
    """Return the lines that were traced, and all lines of the program's functions that are running."""
    codes = {frame.f_code for frame in frames if parts.files[frame.f_code.co_filename]}
    running = [CodeLine(it.co_filename, line, it.co_name) for it in codes for *_, line in it.co_lines() if line]
    return running + [site for site, *_ in parts.labels.ids if site]


def _held_by(holder: Holder) -> Iterable[Tensor]:
    is_tensor = issubclass(type(holder.value), Tensor)
    return [holder.value] if is_tensor else tensors_held(latest_items(holder.value, _MOST_ITEMS))
