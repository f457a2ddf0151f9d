"""Finds every autograd graph that is alive in the process, and what ties it to earlier steps."""

import gc
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from backspan.capture.hooks.graph_internals import base_of, node_sequence_number
from backspan.capture.hooks.instances import instances_of

Collection = list[Any] | deque[Any] | dict[Any, Any] | set[Any]
_MOST_NODES = 300_000
# A parameter's accumulator has the largest possible sequence number, which says nothing of its age.
_NO_AGE = 2**63
# How deep inside a collection's item a tensor is looked for, as in a list of objects with a dict of tuples.
_MOST_NESTING = 4
_MOST_REFERENTS = 64
# A chain must pass through this many steps. One node that was made before the loop is old too, but is no chain.
_LEAST_CHAIN_STEPS = 3


@dataclass
class LiveGraphs:
    # Each tensor that is attached to a graph, with its node.
    roots: list[tuple[Tensor, Any]]
    # The sequence number of each node that they reach.
    sequence: dict[Any, int]

    def count_before(self, sequence: int) -> int:
        return sum(number < sequence for number in self.sequence.values())

    def chain_ends(self, step_began: int, step_nodes: int) -> list[int]:
        """Return the sequence number of each tensor that the last step computed from a long chain of earlier steps.

        Tensors that were computed from such a tensor are left out, as they only follow it.
        """
        steps: dict[Any, int] = {}
        # Whether a node of the last step leads back to a chain, with no live tensor on the way.
        continues: dict[Any, bool] = {}
        held = {node for _, node in self.roots}
        for node, number in sorted(self.sequence.items(), key=lambda item: item[1]):
            inputs = [one for one, _ in node.next_functions if one in steps]
            steps[node] = 1 << min(max((step_began - 1 - number) // step_nodes + 1, 0), 60)
            for one in inputs:
                steps[node] |= steps[one]
            if number >= step_began:
                continues[node] = any(
                    continues[one] and one not in held
                    if one in continues
                    else steps[one].bit_count() >= _LEAST_CHAIN_STEPS
                    for one in inputs
                )
        return sorted(self.sequence[node] for node in held if continues.get(node))


def find_live_graphs() -> LiveGraphs | None:
    """Return None if there are too many nodes to walk."""
    roots = [(tensor, node) for tensor in instances_of(Tensor) if (node := _node_of(tensor))]
    sequence: dict[Any, int] = {}
    waiting = [node for _, node in roots]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in sequence and (number := node_sequence_number(node)) < _NO_AGE:
            sequence[node] = number
            waiting += (following for following, _ in node.next_functions)
            if len(sequence) > _MOST_NODES:
                return None
    return LiveGraphs([(tensor, node) for tensor, node in roots if node in sequence], sequence)


def _node_of(tensor: Tensor) -> Any:
    return base_of(tensor).grad_fn


def collections_holding(tensors: Iterable[Tensor], least_items: int) -> list[Collection]:
    """Return the collections of at least this many items that hold any of the tensors, directly or inside an item."""
    found: list[Collection] = []
    level: tuple[Any, ...] = tuple(tensors)
    for _ in range(_MOST_NESTING):
        if not level:
            break
        holders = [one for one in gc.get_referrers(*level) if one is not level and _may_be_an_item(one)]
        found += [one for one in holders if isinstance(one, list | deque | dict | set) and len(one) >= least_items]
        level = tuple(holders[:_MOST_REFERENTS])
        del holders
    return list({id(one): one for one in found}.values())


def _may_be_an_item(holder: object) -> bool:
    """A module's globals and what refers to them, such as its functions, lead everywhere."""
    is_namespace = type(holder) is dict and "__builtins__" in holder
    return not (is_namespace or callable(holder) or type(holder).__name__ in ("frame", "module", "generator"))


def holds_a_graph_at_its_ends(collection: Collection) -> bool:
    """Return whether the item that was added last is, or contains, a tensor that is attached to a graph."""
    items = list(collection.values() if isinstance(collection, dict) else collection)
    level = items if isinstance(collection, set) else items[:1] + items[-1:]
    for _ in range(_MOST_NESTING):
        if any(issubclass(type(item), Tensor) and _node_of(item) for item in level):
            return True
        inner = [item for item in level if _may_be_an_item(item) and not issubclass(type(item), Tensor)]
        level = gc.get_referents(*inner)[:_MOST_REFERENTS]
    return False
