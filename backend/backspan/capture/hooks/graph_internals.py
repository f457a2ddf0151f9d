"""Reads the private attributes of autograd nodes, tensors and modules."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch

# A loss is followed only by a few sums and scalings.
_MOST_NODES_AFTER_LOSS = 32
_SHAPE = operator.attrgetter("shape")


def node_sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def node_input_dtypes(node: Any) -> list[torch.dtype]:
    return [metadata.dtype for metadata in getattr(node, "_input_metadata", ())]


def node_gradient_shapes(node: Any) -> tuple[tuple[int, ...], ...]:
    """Return the shapes of the gradients that a node takes in, or none if they are not plain numbers."""
    try:
        return tuple(map(tuple, map(_SHAPE, node._input_metadata)))
    except (AttributeError, RuntimeError, TypeError):
        return ()


def tensor_version(tensor: torch.Tensor) -> int:
    """Return the counter that every in-place change of the tensor increases."""
    return tensor._version


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view stands for its base: if the base has changed, reading the view's `grad_fn` makes a node or raises."""
    return tensor if tensor._base is None else tensor._base


def own_tensors(module: torch.nn.Module) -> list[torch.Tensor]:
    """Return a module's own parameters and buffers, without calling a method that it could override."""
    return [one for one in (*module._parameters.values(), *module._buffers.values()) if one is not None]


def exposes_saved_tensors() -> bool:
    """Return whether this version of torch lets `saved_tensors` work."""
    return hasattr(torch._C._autograd.SavedTensor, "data")


@functools.cache
def _saved_names(kind: Any) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_tensors(node: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors that a node holds. Raises RuntimeError or AttributeError if it does not expose them."""
    if type(node).__name__ in ("CopySlices", "CppFunction"):
        raise RuntimeError("This kind of node does not show its tensors.")
    # A custom Function may also keep tensors as attributes of its context.
    held = [*(getattr(node, name) for name in _saved_names(node.__class__)), *getattr(node, "__dict__", {}).values()]
    seen = set()
    while held:
        item = held.pop()
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, list | tuple) and id(item) not in seen:
            seen.add(id(item))
            held += item
        elif isinstance(item, torch._C._autograd.SavedTensor):
            held += [item.data, *_checkpoint_inputs(item.unpack_hook)]  # type: ignore[attr-defined]


def _checkpoint_inputs(unpack_hook: Any) -> list[Any]:
    """Return the inputs of an activation checkpoint. They are all that it saves, and its hook holds them."""
    for cell in getattr(unpack_hook, "__closure__", None) or ():
        if type(cell.cell_contents).__name__ == "_CheckpointFrame":
            return list(cell.cell_contents.saved_args)
    return []


def storages(tensor: torch.Tensor) -> dict[int, torch.UntypedStorage]:
    """Return the storages behind a tensor, keyed by an id that all views of a storage share."""
    parts = [tensor._indices(), tensor._values()] if tensor.is_sparse else [tensor]
    return {storage._cdata: storage for storage in (part.untyped_storage() for part in parts)}


def ignoring_loss(roots: Iterable[Any]) -> tuple[torch.Tensor, int] | None:
    """Return the labels of the classification loss nearest to the roots, and the label that it ignores."""
    nodes: list[Any] = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    for node in itertools.islice(nodes, _MOST_NODES_AFTER_LOSS):
        if hasattr(type(node), "_raw_saved_target") and hasattr(type(node), "_saved_ignore_index"):
            # Unpacking under a hook would run the program's code, such as a checkpoint's recomputation.
            if getattr(node._raw_saved_target, "unpack_hook", True) is not None:
                return None
            # Some versions of torch give the index without its sign.
            return node._saved_target, (node._saved_ignore_index + 2**63) % 2**64 - 2**63
        nodes += (following for following, _ in getattr(node, "next_functions", ()))
    return None
