"""Turns the nodes that ran into columns of numbers, so that no object is kept for any."""

from collections.abc import Sequence
from typing import Any

from backspan.capture.hooks.graph_internals import node_gradient_shapes, node_sequence_number
from backspan.capture.light.node_timer import is_leaf
from backspan.runfile.contents import LightNodes

# The shapes of only so many of an op's inputs are kept. `stack` can have thousands.
_MOST_INPUTS = 4
_Dims = tuple[int, ...]


class NodeTable:
    def __init__(self) -> None:
        self.columns = LightNodes()
        self.names: dict[str, int] = {}
        self.shapes: dict[tuple[_Dims, ...], int] = {}

    def add(self, nodes: Sequence[Any], times_ns: Sequence[int]) -> None:
        columns, names, shapes = self.columns, self.names, self.shapes
        # The shapes of the gradients of each node that has been handed one, and has not run yet.
        handed: dict[Any, tuple[_Dims, ...]] = {}
        columns.start_ns.extend(times_ns[: len(nodes)])
        for node in nodes[: len(times_ns)]:
            columns.name.append(names.setdefault(node.name(), len(names)))
            columns.sequence.append(-1 if is_leaf(node) else node_sequence_number(node))
            own = (handed.pop(node, None) or node_gradient_shapes(node))[:_MOST_INPUTS]
            columns.gradient_shape.append(shapes.setdefault(own, len(shapes)) if own else -1)
            # An op's inputs have the shapes of the gradients that its node hands on.
            inputs: tuple[_Dims, ...] = ()
            adds = False
            for following, index in node.next_functions[:_MOST_INPUTS]:
                if following in handed:
                    adds |= len(handed[following]) == 1
                elif following is not None:
                    handed[following] = node_gradient_shapes(following)
                inputs += handed.get(following, ())[index : index + 1]
            columns.input_shape.append(shapes.setdefault(inputs, len(shapes)) if inputs else -1)
            columns.adds.append(adds)
