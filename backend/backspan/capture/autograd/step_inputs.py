"""Notes the data that the first step works on, so that a comparison can tell another batch from other mathematics."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from backspan.capture.autograd.graph_survey import is_readable
from backspan.capture.autograd.sketch import moments
from backspan.capture.autograd.tensor_names import TensorNames
from backspan.capture.hooks.accelerator import generator_states
from backspan.capture.hooks.func_tensors import unwrapped
from backspan.model.fingerprint import InputPrint

_MOST_CALLS = 2048
_MOST_TENSORS = 64
# A larger variable is a data set, of which evenly spaced rows are read.
_MOST_VARIABLE_ELEMENTS = 2**16


class StepInputs:
    def __init__(self) -> None:
        self.is_complete = True
        # Whether random numbers were drawn between a module's call and the backward pass. None if no module ran.
        self.is_random: bool | None = None
        self._calls = 0
        self._generators_at_call: str | None = None
        self._modules: dict[str, tuple[Module, list[float]]] = {}
        self._variables: list[InputPrint] | None = None

    def module_called(self, module: Module, arguments: list[Any]) -> None:
        self._generators_at_call = self._generators_at_call or generators()
        if (parameter := next(module.parameters(), None)) is None:
            return
        self._calls += 1
        self.is_complete &= self._calls < _MOST_CALLS
        for tensor in itertools.islice(_data(arguments, 3), _MOST_TENSORS):
            # A lazy module's parameter has no shape yet.
            key = "lazy" if torch.nn.parameter.is_lazy(parameter) else str(list(parameter.shape))
            sums = self._modules.setdefault(key, (module, [0.0, 0.0, 0.0]))[1]
            sums[:] = map(sum, zip(sums, moments(tensor), strict=True))

    def forward_ended(self) -> None:
        if self._generators_at_call is not None:
            self.is_random = bool(self.is_random) or generators() != self._generators_at_call
            self._generators_at_call = None

    def note_variables(self, variables: dict[str, Any]) -> None:
        """Read the program's tensors at its first backward pass. Labels reach no module, and some scripts have none."""
        if self._variables is None:
            held = ((name, one) for name, one in variables.items() if _is_data(one) and not one.requires_grad)
            self._variables = [
                _print("variable", name, name, [one.numel(), *moments(_some_rows(unwrapped(one)))[1:]])
                for name, one in itertools.islice(((name, one) for name, one in held if one.numel() > 1), _MOST_TENSORS)
            ]

    def result(self, names: TensorNames) -> list[InputPrint] | None:
        modules = [_print("module", key, names.of_module(one), sums) for key, (one, sums) in self._modules.items()]
        return [*modules, *(self._variables or ())] if self.is_complete else None


def generators() -> str:
    """Return a hash that is equal in two runs that have drawn as many random numbers from the same seed."""
    states = torch.cat([torch.get_rng_state(), *generator_states()])
    return hashlib.sha256(bytes(states.tolist())).hexdigest()[:16]


def _print(source: Any, key: str, name: str, sums: list[float]) -> InputPrint:
    total, squares = (one if math.isfinite(one) else 0.0 for one in sums[1:])
    return InputPrint(source, key, name, int(sums[0]), total, squares)


def _is_data(value: Any) -> bool:
    return type(value) is Tensor and is_readable(value) and value.layout == torch.strided and value.grad_fn is None


def _data(value: Any, depth: int) -> Iterator[Tensor]:
    """Yield the tensors in a call's arguments, apart from the outputs of earlier layers."""
    if _is_data(value):
        yield unwrapped(value)
    elif depth and isinstance(value, list | tuple | Mapping):
        for item in itertools.islice(value.values() if isinstance(value, Mapping) else value, _MOST_TENSORS):
            yield from _data(item, depth - 1)


def _some_rows(tensor: Tensor) -> Tensor:
    for axis in range(tensor.dim()):
        tensor = tensor[(slice(None),) * axis + (slice(None, None, -(-tensor.numel() // _MOST_VARIABLE_ELEMENTS)),)]
    return tensor
