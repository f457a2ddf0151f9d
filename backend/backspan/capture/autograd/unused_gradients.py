"""Finds the work of a backward pass whose gradients nothing uses."""

import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from backspan.capture.autograd.graph import reachable_nodes
from backspan.capture.autograd.sketch import sketch
from backspan.capture.hooks.graph_internals import node_sequence_number
from backspan.capture.hooks.instances import instances_of
from backspan.runfile.contents import UnusedLeaves

# Maps a node's id to its sequence number and to the ids of the nodes that it feeds. A leaf's id stands for its
# AccumulateGrad node.
PassGraph = dict[int, tuple[int, list[int]]]


class UnusedGradients:
    """A leaf counts as unused if no optimizer holds it, and it outlives the steps with its value unchanged."""

    def __init__(self) -> None:
        self._suspects: dict[int, tuple[weakref.ref[Tensor], object]] = {}
        self._optimized: set[int] = set()
        self._graphs: list[PassGraph] = []
        self._elements: dict[int, int] = {}

    def note_pass(self, roots: Iterable[Any], optimized: set[int]) -> None:
        """Call this after the pass. `optimized` holds the ids of the optimizers' parameters."""
        nodes = reachable_nodes(roots)
        leaves = leaves_of(nodes)
        self._optimized |= optimized & set(map(id, leaves.values()))
        filled = {id(leaf): leaf for leaf in leaves.values() if leaf.grad is not None}
        self._elements |= {key: leaf.numel() for key, leaf in filled.items()}
        for key in filled.keys() - optimized - self._suspects.keys():
            self._suspects[key] = weakref.ref(filled[key]), sketch(filled[key], 1)
        if not filled.keys() <= optimized:
            self._graphs.append(graph_of(nodes, leaves))

    def result(self) -> UnusedLeaves:
        """Return the unused leaves. Call this once the optimizers have stepped."""
        is_same = {
            key: sketch(leaf, 1) == value
            for key, (reference, value) in self._suspects.items()
            if (leaf := reference()) is not None
        }
        # Where nothing is trained, the gradients themselves are what the program wants.
        trains = self._optimized or not all(is_same.values())
        unused = {key for key, same in is_same.items() if same and trains}
        if unused:
            # An optimizer that was made before the capture, and steps rarely, has not been seen yet.
            optimizers = instances_of(Optimizer)
            groups = (group for optimizer in optimizers for group in getattr(optimizer, "param_groups", ()))
            unused -= {id(parameter) for group in groups for parameter in group["params"]}
        return UnusedLeaves(
            tensors=len(unused),
            elements=sum(self._elements[key] for key in unused),
            all_elements=sum(self._elements.values()),
            nodes=[node for graph in self._graphs for node in wasted_nodes(graph, unused)] if unused else [],
        )


def leaves_of(nodes: set[Any]) -> dict[Any, Tensor]:
    """Map each AccumulateGrad node to its leaf."""
    return {node: node.variable for node in nodes if isinstance(getattr(node, "variable", None), Tensor)}


def graph_of(nodes: set[Any], leaves: dict[Any, Tensor]) -> PassGraph:
    return {
        id(node): (
            node_sequence_number(node),
            [id(leaves.get(one, one)) for one, _ in node.next_functions if one is not None],
        )
        for node in nodes - leaves.keys()
        # A reentrant checkpoint hides the parameters that it works for.
        if "Checkpoint" not in type(node).__name__
    }


def wasted_nodes(graph: PassGraph, unused: set[int]) -> list[tuple[int, float]]:
    """Return each affected node's sequence number, and the share of its work that serves only unused leaves."""
    useless, found = set(unused), []
    # A node is made after those that it feeds.
    for key, (sequence, feeds) in sorted(graph.items(), key=lambda item: item[1][0]):
        count = sum(one in useless for one in feeds)
        if count and count == len(feeds):
            useless.add(key)
            found.append((sequence, 1.0))
        elif count and 2 * count >= len(feeds):
            # This is a layer that passes a gradient on and also computes one for its weight, so about half is wasted.
            found.append((sequence, 0.5))
    return found
