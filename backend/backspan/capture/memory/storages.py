"""Finds the storages that are alive, and what each is for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from backspan.capture.hooks.graph_internals import (
    exposes_saved_tensors,
    node_sequence_number,
    own_tensors,
    saved_tensors,
    storages,
)
from backspan.capture.hooks.instances import instances_of
from backspan.model.memory import HOST_DEVICE, MADE_UP_ADDRESS, MemoryKind

_MOST_ARGUMENTS = 64


class Place(NamedTuple):
    """Identifies a storage while it is alive. `device` is the index of a GPU, or -1 for the host."""

    device: int
    address: int


class Owned(NamedTuple):
    """A tensor of a model or an optimizer, with the parameter that it belongs to and that one's module."""

    tensor: Tensor
    kind: MemoryKind
    parameter: Tensor
    module: Module | None


@dataclass
class Heap:
    tensors: list[Tensor]
    modules: list[Module]
    optimizers: list[Optimizer]

    @classmethod
    def read(cls, modules: Iterable[Module], optimizers: Iterable[Optimizer]) -> "Heap":
        """Take the known modules and optimizers too, since the collector does not list what `gc.freeze` has hidden."""
        known = [*(inner for module in modules for inner in module.modules()), *optimizers]
        found = {id(one): one for one in instances_of(Tensor, Module, Optimizer) + known}.values()
        return cls(
            [one for one in found if issubclass(type(one), Tensor)],
            [one for one in found if issubclass(type(one), Module) and "_buffers" in vars(one)],
            [one for one in found if issubclass(type(one), Optimizer) and "param_groups" in vars(one)],
        )

    def buckets(self) -> Iterator[tuple[Place, int]]:
        """Yield DDP's copies of the gradients, which no tensor shows. Their addresses are made up."""
        for module in self.modules:
            if isinstance(module, DistributedDataParallel) and not module.gradient_as_bucket_view:
                trained = [one for one in module.parameters() if one.requires_grad]
                for place in list(storages_of(trained[0]))[:1] if trained else ():
                    yield Place(place.device, MADE_UP_ADDRESS + id(module)), sum(one.nbytes for one in trained)

    def owned(self) -> Iterator[Owned]:
        """Yield the parameters and buffers, their gradients, and the optimizers' state."""
        holders: dict[int, tuple[Tensor, Module | None]] = {}
        for module in self.modules:
            for tensor in own_tensors(module):
                holders.setdefault(id(tensor), (tensor, module))
        trained = [one for optimizer in self.optimizers for group in optimizer.param_groups for one in group["params"]]
        for tensor in (*trained, *(one for one in self.tensors if isinstance(one, Parameter))):
            holders.setdefault(id(tensor), (tensor, None))
        for tensor, holder in holders.values():
            yield Owned(tensor, "parameters", tensor, holder)
            if tensor.is_leaf and tensor.grad is not None:
                yield Owned(tensor.grad, "gradients", tensor, holder)
        for optimizer in self.optimizers:
            for key, state in list(optimizer.state.items()):
                parameter, holder = holders.get(id(key), (key, None))
                yield from (Owned(one, "optimizer", parameter, holder) for one in tensors_in(state))


def storages_of(tensor: Tensor) -> dict[Place, torch.UntypedStorage]:
    """Return the storages that take memory. A tensor that does not show its own has none."""
    try:
        if hasattr(tensor, "__tensor_flatten__"):
            inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
            return {place: one for part in inner for place, one in storages_of(part).items()}
        found = [(one.device, one) for one in storages(tensor).values() if one.nbytes()]
        return {
            Place(HOST_DEVICE if device.type == "cpu" else device.index or 0, one.data_ptr()): one
            for device, one in found
            if device.type in ("cpu", "cuda")
        }
    except (RuntimeError, AttributeError, TypeError, ValueError):
        return {}


def tensors_in(value: Any, depth: int = 3) -> Iterator[Tensor]:
    """Yield the tensors among a call's arguments, or in a parameter's state."""
    if isinstance(value, Tensor):
        yield value
    elif depth and isinstance(value, list | tuple | Mapping):
        for item in islice(value.values() if isinstance(value, Mapping) else value, _MOST_ARGUMENTS):
            yield from tensors_in(item, depth - 1)


def saved_in(nodes: Iterable[Any]) -> Iterator[tuple[int, Tensor]]:
    """Yield each tensor that the nodes expose, with its node's sequence number."""
    for node in nodes if exposes_saved_tensors() else ():
        try:
            found = list(saved_tensors(node))
        except (RuntimeError, AttributeError):
            continue
        yield from ((node_sequence_number(node), tensor) for tensor in found)


def first_users(nodes: Iterable[Any]) -> dict[int, int]:
    """Return, by the id of each leaf tensor, the sequence number of the first node that takes it."""
    users: dict[int, int] = {}
    for node in nodes:
        for following, _ in node.next_functions:
            if (leaf := getattr(following, "variable", None)) is not None:
                sequence = node_sequence_number(node)
                users[id(leaf)] = min(users.get(id(leaf), sequence), sequence)
    return users
