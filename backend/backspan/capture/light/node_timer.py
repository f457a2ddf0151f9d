"""Notes when each node of a backward pass begins, at a cost of about a microsecond and a hundred bytes a node."""

import functools
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable
from time import perf_counter_ns
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from backspan.capture.hooks.torch_internals import current_node


class NodeTimer:
    """Hooks the nodes of a graph. It serves further passes over that graph, and must be closed after the last."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._times_ns = array("q")
        self._hooked: set[Any] = set()
        self._handles: list[RemovableHandle] = []
        self._hooks: Any = OrderedDict(
            enumerate([_appender(self._nodes.append, current_node), _appender(self._times_ns.append, perf_counter_ns)])
        )
        # A node's public hooks cost a kilobyte. The hooks of one tensor can be shared by all nodes.
        with torch.inference_mode(False):
            self._owner = torch.empty(0, device="cpu")
        self._owner._backward_hooks = self._hooks

    def hook(self, roots: Iterable[Any]) -> None:
        """Hook the nodes behind these tensors or edges that have no hook yet."""
        waiting = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
        while waiting:
            node = waiting.pop()
            if node is None or node in self._hooked:
                continue
            self._hooked.add(node)
            for following, _ in node.next_functions:
                waiting.append(following)
            if is_leaf(node):
                # A leaf's node takes a tensor's hooks only from its own tensor.
                self._handles += map(node.register_prehook, self._hooks.values())
            else:
                node._register_hook_dict(self._owner)

    def take(self) -> tuple[list[Any], "array[int]"]:
        """Return the nodes that have run since the last call, and when each began."""
        taken = self._nodes[:], self._times_ns[:]
        del self._nodes[:], self._times_ns[:]
        return taken

    def close(self) -> None:
        self._hooks.clear()
        for handle in self._handles:
            handle.remove()
        self._hooked, self._handles = set(), []


def is_leaf(node: Any) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def _appender(append: Callable[[Any], None], read: Callable[[], Any]) -> Callable[[Any], None]:
    """Return a hook that appends a reading. It runs no Python code, so it is quick and is not traced."""
    return functools.partial(next, map(append, iter(read, object())))
