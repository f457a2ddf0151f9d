"""Looks now and then at the program's variables, to find those that keep growing."""

from __future__ import annotations

import sys
import traceback
from collections import deque
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from backspan.capture.lines.user_code import UserFiles
from backspan.capture.memory.holders import Holder, find_holders, latest_items, length_of, object_bytes, tensors_held
from backspan.capture.memory.keeping_lines import adding_lines
from backspan.capture.memory.storages import storages_of
from backspan.capture.watching.stacks import StackReader
from backspan.model.watch import CodePlace
from backspan.trends.observations import Growth

_FIRST_STEP = 8
_MOST_FOLLOWED, _MOST_ITEMS, _MOST_GRAPHS, _MOST_NODES = 32, 32, 8, 30_000


@dataclass(frozen=True)
class _Size:
    # A collection's items, a tensor's bytes, or the nodes behind a scalar.
    amount: int
    # At how many looks in a row it had grown.
    rises: int = 0


class VariableProbe:
    """The looks get ever rarer, and are at the same steps on every rank, so that ranks do not take turns to wait."""

    def __init__(self, files: UserFiles, reader: StackReader) -> None:
        self.next_step = _FIRST_STEP
        self.growths: list[Growth] = []
        self._files, self._reader = files, reader
        self._sizes: dict[str, _Size] = {}
        self._places: dict[str, list[CodePlace]] = {}
        self._step = 0

    def look(self, step: int) -> None:
        """Call this on the training thread."""
        steps, self._step, self.next_step = step - self._step, step, step * 3 // 2
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
        sizes: dict[str, _Size] = {}
        growths: list[Growth] = []
        graphs = 0
        for holder in find_holders(frames, self._files):
            is_graph = _is_scalar_with_graph(holder.value)
            graphs += is_graph
            if holder.name in sizes or (is_graph and graphs > _MOST_GRAPHS):
                continue
            amount, earlier = _amount(holder.value, is_graph), self._sizes.get(holder.name)
            has_grown = earlier and (amount > earlier.amount or (is_graph and earlier.rises and amount == _MOST_NODES))
            sizes[holder.name] = size = _Size(amount, earlier.rises + 1 if earlier and has_grown else 0)
            if earlier and size.rises >= 2 and len(growths) < _MOST_FOLLOWED:
                growths.append(self._growth(holder, amount - earlier.amount, steps, is_graph))
        self._sizes, self.growths = sizes, growths

    def _growth(self, holder: Holder, added: int, steps: int, is_graph: bool) -> Growth:
        if not self._places.get(holder.name):
            self._places[holder.name] = self._adding_places(holder)
        places, value = self._places[holder.name], holder.value
        if issubclass(type(value), Tensor):
            return Growth(holder.name, places, None if is_graph else added / steps, is_graph)
        count = min(added, _MOST_ITEMS)
        tensors = list(tensors_held(latest_items(value, count)))
        holds_graphs = any(tensor.grad_fn is not None for tensor in tensors)
        held = {key: storage.nbytes() for tensor in tensors for key, storage in storages_of(tensor).items()}
        del tensors
        # The program's variables may still refer to the latest items.
        item_bytes = (sum(held.values()) + object_bytes(value, count, skip=2)) / count
        return Growth(holder.name, places, item_bytes * added / steps, holds_graphs)

    def _adding_places(self, holder: Holder) -> list[CodePlace]:
        places = [self._reader.place(*line) for line in adding_lines(holder.key, self._files)]
        # Of the lines that add to `history`, those that name `"loss"` add to `history["loss"]`.
        word = holder.name.rpartition('["')[2].removesuffix('"]') if holder.name.endswith('"]') else None
        named = [one for one in places if word and any(f"{q}{word}{q}" in (one.source or "") for q in "'\"")]
        return (named or places)[:8]


def _is_scalar_with_graph(value: Any) -> bool:
    return type(value) is Tensor and value.grad_fn is not None and value.numel() == 1


def _amount(value: Any, is_graph: bool) -> int:
    if is_graph:
        waiting, seen = [value.grad_fn], set[Any]()
        while waiting and len(seen) < _MOST_NODES:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += (following for following, _ in node.next_functions)
        return len(seen)
    if issubclass(type(value), Tensor):
        return sum(storage.nbytes() for storage in storages_of(value).values())
    return 0 if isinstance(value, deque) and value.maxlen is not None else length_of(value)
