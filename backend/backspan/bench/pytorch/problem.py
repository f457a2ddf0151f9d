"""The derivative to compute: a function of real numbers to real numbers, however they are packed."""

import contextlib
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from backspan.bench.pytorch.arguments import Arguments, is_float, leaves
from backspan.bench.pytorch.quiet import silence
from backspan.errors import InputError


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@dataclass
class Problem:
    function: Callable[..., Any]
    arguments: Arguments
    # The places, among the floating-point results, of those that depend on the arguments.
    kept: list[int]
    rows: int
    # The function itself differentiates, so it cannot run with autograd off.
    needs_autograd: bool
    is_random: bool
    is_repeatable: bool

    @property
    def inputs(self) -> list[Tensor]:
        return self.arguments.inputs

    @property
    def widths(self) -> list[int]:
        return [as_real(tensor).numel() for tensor in self.inputs]

    def outputs(self, inputs: Sequence[Tensor] | None = None) -> Tensor:
        """As one tensor, with no op added where there is only one."""
        results = _floats(self.arguments.call(self.function, inputs))
        if len(self.kept) == 1:
            return as_real(results[self.kept[0]])
        return torch.cat([as_real(results[place]).reshape(-1) for place in self.kept])

    def rewind(self) -> None:
        """Make the next call see the same arguments, and draw the same random numbers, as the last one did."""
        self.arguments.restore()
        _seed()


def coarsest(tensors: list[Tensor]) -> tuple[str, float]:
    """The least precise dtype, and the error that it excuses: half of its digits."""
    dtype = max((tensor.dtype for tensor in tensors), key=lambda dtype: torch.finfo(dtype).eps)
    return str(dtype).removeprefix("torch."), float(f"{torch.finfo(dtype).eps ** 0.5:.2g}")


def survey(name: str, function: Callable[..., Any], values: tuple[Any, ...]) -> Problem:
    """Call the function without autograd and with it, to learn what it does. Only the first call may print."""
    arguments = Arguments(values)
    if not arguments.inputs:
        raise InputError(f"{name} returned no floating-point tensor to differentiate by.")
    _seed()
    drawn, first = _generator_states(), None
    with contextlib.suppress(Exception), torch.no_grad():
        first = [tensor.detach().clone() for tensor in _floats(function(*values))]
    silence()
    arguments.note_changes()
    _seed()
    try:
        second = _floats(arguments.call(function))
        kept = [place for place, tensor in enumerate(second) if tensor.requires_grad and tensor.numel()]
    except Exception:
        # Each strategy will meet this error, and give it as its reason.
        if first is None:
            raise
        second, kept = first, list(range(len(first)))
    if not second:
        raise InputError(f"The function from {name} returns no floating-point tensor.")
    if not kept:
        raise InputError(f"The result of the function from {name} does not depend on its arguments.")
    is_repeatable = first is None or all(
        _is_close(first[place], second[place].detach()) for place in kept if place < len(first)
    )
    rows = sum(as_real(second[place]).numel() for place in kept)
    return Problem(function, arguments, kept, rows, first is None, drawn != _generator_states(), is_repeatable)


def _floats(result: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(result) if is_float(leaf)]


def _is_close(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape:
        return False
    one, other = (as_real(tensor).nan_to_num(0, 0, 0) for tensor in (one, other))
    return bool((one - other).abs().max() <= coarsest([one])[1] * one.abs().max())


def _seed() -> None:
    torch.manual_seed(0)
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)


def _generator_states() -> list[object]:
    on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [random.getstate(), *(state.tolist() for state in [torch.get_rng_state(), *on_devices])]
