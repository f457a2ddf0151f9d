"""Reads what the fingerprint needs from a step's graphs: their precisions, their leaves and their constants.

A rewrite can leave torch's generator in the same state and still move a dropout mask, by swapping two layers or
changing a layout. The masks that the graph saved show that, together with the parameters on either side of each.
"""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from backspan.capture.autograd.sketch import Sketcher
from backspan.capture.hooks.graph_internals import exposes_saved_tensors, node_input_dtypes, node_sequence_number

# The walk ends after this many nodes and constants, so that its cost does not grow with the graph.
_MOST_NODES = 4000
_MOST_CONSTANTS = 500
_MOST_STEPS_TO_PARAMETER = 12
_SAMPLED_ELEMENTS = 2048
# These nodes may apply random numbers that they do not show.
_OPAQUE = ("Compiled", "Checkpoint", "Rnn", "CopySlices", "CppFunction", "Rrelu")
_REARRANGING = ("Transpose", "Permute", "Flip", "Roll", "TBackward")
# These are a node's outputs, or follow from activations.
_DERIVED = ("result", "running_", "output", "logsumexp", "total_weight", "indices_")


class GraphSurvey:
    def __init__(self) -> None:
        self.dtypes: set[torch.dtype] = set()
        # The leaves of the latest graph, and whether they are all of them.
        self.leaves: list[Tensor] = []
        self.has_all_leaves = True
        self.is_complete = exposes_saved_tensors()
        # Whether a constant is a factor of an activation, as noise is, and whether one is certainly dropout's mask.
        self.has_factor = self.has_mask = False
        # Whether a constant is added to an activation. The graph does not save it, and it may be noise.
        self.has_term = False
        self._nodes_left = _MOST_NODES
        self._shapes: list[tuple[int, ...]] = []
        self._values = hashlib.sha256()
        self._sketch = Sketcher(2)
        self._places: dict[int, int] = {}

    def hashes(self) -> tuple[str, str]:
        """Return the hashes of the constants' shapes, and of their values and places."""
        return hashlib.sha256(repr(sorted(self._shapes)).encode()).hexdigest()[:16], self._values.hexdigest()[:16]

    def add(self, roots: Sequence[Any], trained: list[Tensor], *, reads_constants: bool) -> None:
        """Walk a graph before its backward pass frees what it saved."""
        self.leaves, self.has_all_leaves = [], True
        self.is_complete &= reads_constants
        self._places = {id(parameter): at for at, parameter in enumerate(trained)}
        found: list[tuple[int, str]] = []
        for node, feeds, later in self._walk(roots):
            self.dtypes.update(node_input_dtypes(node))
            kind = type(node).__name__
            if kind == "AccumulateGrad":
                self.leaves.append(node.variable)
            elif reads_constants and exposes_saved_tensors():
                found += (
                    (node_sequence_number(node), f"{one} {self._earlier(feeds)} {self._mark(later)}")
                    for one in self._constants(node, kind, feeds)
                )
        self._values.update(repr([text for _, text in sorted(found)]).encode())

    def _walk(self, roots: Sequence[Any]) -> Iterator[tuple[Any, list[Any], Tensor | None]]:
        """Yield each node, the nodes that it feeds, and the nearest parameter between it and the loss."""
        waiting: list[tuple[Any, Tensor | None]] = [
            (root.grad_fn if isinstance(root, Tensor) else root.node, None) for root in roots
        ]
        seen = set()
        while waiting:
            node, later = waiting.pop()
            if node is None or node in seen:
                continue
            if self._nodes_left <= 0:
                self.is_complete = self.has_all_leaves = False
                return
            self._nodes_left -= 1
            seen.add(node)
            feeds = [one for one, _ in node.next_functions[:_MOST_NODES]]
            yield node, feeds, later
            if len(feeds) > 1 and (own := _parameter_among(feeds)) is not None:
                later = own
            waiting += ((one, later) for one in feeds)

    def _constants(self, node: Any, kind: str, feeds: list[Any]) -> Iterator[str]:
        if _is_opaque(kind) or ("Attention" in kind and getattr(node, "_saved_dropout_p", None)):
            self.is_complete = False
            return
        if kind == "AddBackward0" and None in feeds:
            # Noise that is added is not saved. Its place shows whether two such draws were swapped.
            self.has_term = True
            yield "added"
        is_dropout, is_product = "Dropout" in kind, kind == "MulBackward0"
        for name in _input_names(node.__class__, kind):
            saved = getattr(node, name)
            for one in saved if isinstance(saved, tuple) else (saved,):
                # Unpacking under a hook would run the program's code, such as a checkpoint's recomputation.
                if one.unpack_hook is not None or len(self._shapes) >= _MOST_CONSTANTS:
                    self.is_complete = False
                elif _is_constant(tensor := one.data) and (name != "_raw_saved_tensors" or tensor.dtype == torch.bool):
                    sample = _sample(tensor)
                    self._shapes.append(tuple(tensor.shape))
                    self.has_factor |= is_dropout or is_product
                    self.has_mask = self.has_mask or is_dropout or (is_product and _is_scaled_mask(sample))
                    yield f"{tuple(tensor.shape)} {self._sketch(sample)[1]}"

    def _earlier(self, feeds: list[Any]) -> str:
        """Describe the nearest parameter before a node, and the rearrangements since."""
        path: list[str] = []
        for _ in range(_MOST_STEPS_TO_PARAMETER):
            if (parameter := _parameter_among(feeds)) is not None:
                return f"{path} {self._mark(parameter)}"
            if (node := next((one for one in feeds if one is not None), None)) is None:
                break
            if type(node).__name__.startswith(_REARRANGING):
                path.append(type(node).__name__)
            feeds = [one for one, _ in node.next_functions[:_MOST_STEPS_TO_PARAMETER]]
        return str(path)

    def _mark(self, parameter: Tensor | None) -> str:
        """Identify a parameter across runs by what a rename does not change: its first values, and its place."""
        if parameter is None or not is_readable(parameter) or parameter.layout != torch.strided:
            return ""
        corner = parameter.detach()[(0,) * (parameter.dim() - 1)]
        return f"{self._places.get(id(parameter))} {tuple(parameter.shape)} {corner.reshape(-1)[:4].tolist()}"


def is_readable(tensor: object) -> bool:
    """A tensor subclass may be sharded, and reading it may communicate."""
    return (
        isinstance(tensor, Tensor)
        and type(tensor) in (Tensor, Parameter)
        and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
        and tensor.numel() > 0
    )


@functools.cache
def _is_opaque(kind: str) -> bool:
    return any(part in kind for part in _OPAQUE)


@functools.cache
def _input_names(node_type: Any, kind: str) -> list[str]:
    names = [name for name in dir(node_type) if name.startswith("_raw_saved_")]
    if "Dropout" in kind:
        return names
    derived = (*_DERIVED, "indices") if kind.startswith(("Max", "Min", "Sort", "Topk", "AdaptiveMax")) else _DERIVED
    return [name for name in names if not name.removeprefix("_raw_saved_").startswith(derived)]


def _is_constant(tensor: Any) -> bool:
    return (
        type(tensor) is Tensor
        and not tensor.requires_grad
        and is_readable(tensor)
        and tensor.layout == torch.strided
        and tensor.numel() > 1
    )


def _sample(tensor: Tensor) -> Tensor:
    """Return elements at fixed indexes, whatever the layout, without copying the tensor."""
    count = tensor.numel()
    if count <= _SAMPLED_ELEMENTS:
        return tensor
    # The stride is odd, so that it does not keep to one column.
    stride = count // _SAMPLED_ELEMENTS | 1
    if tensor.is_contiguous():
        return tensor.view(-1)[::stride]
    places, indexes = torch.arange(0, count, stride, device=tensor.device), []
    for size in reversed(tensor.shape):
        indexes.append(places % size)
        places = places // size
    return tensor[tuple(reversed(indexes))]


def _is_scaled_mask(sample: Tensor) -> bool:
    """On a CPU, dropout multiplies by a tensor of zeros and 1 / (1 - p)."""
    if not sample.is_floating_point():
        return False
    top = sample.max()
    return bool(top > 1) and bool(((sample == 0) | (sample == top)).all())


def _parameter_among(feeds: list[Any]) -> Tensor | None:
    """Return the first parameter that a node takes directly, or transposed or cast, as a linear layer does."""
    found = None
    for node in feeds[:4]:
        while type(node).__name__ in ("TBackward0", "ToCopyBackward0"):
            node = node.next_functions[0][0]
        # Prefer a weight to a bias, which often starts as zeros.
        if type(node).__name__ == "AccumulateGrad" and (found is None or node.variable.dim() > found.dim()):
            found = node.variable
    return found
