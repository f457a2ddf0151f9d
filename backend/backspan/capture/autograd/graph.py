"""Walks an autograd graph."""

from collections.abc import Container, Iterable
from typing import Any

import torch


def reachable_nodes(roots: Iterable[Any], known: Container[Any] = ()) -> set[Any]:
    """Return the nodes of a backward pass, without entering those that are `known`.

    `roots` are the tensors, or the edges, that it starts from.
    """
    waiting = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and node not in known:
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
    return seen
