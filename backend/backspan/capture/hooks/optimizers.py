"""Tracks the program's optimizers: which is which, and whether one is about to step."""

import weakref
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import torch


class OptimizerTracker:
    def __init__(self) -> None:
        self._keys: weakref.WeakKeyDictionary[torch.optim.Optimizer, Hashable] = weakref.WeakKeyDictionary()
        self._stepped: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._made_since_step: Counter[Hashable] = Counter()
        self._versions: list[int] | None = None
        # The number of updates that a GradScaler has skipped.
        self.skipped = 0
        self._passes_without_accumulation = 0
        self._weights_were_kept = False

    def made(self, optimizer: torch.optim.Optimizer, place: Hashable) -> None:
        """Register an optimizer. One that the same line makes anew in each step counts as the same optimizer."""
        self._keys[optimizer] = place, self._made_since_step[place]
        self._made_since_step[place] += 1
        self._passes_without_accumulation = 0

    def stepped(self, optimizer: Any) -> Hashable:
        """Record a step, and return the key that identifies the optimizer."""
        self._made_since_step.clear()
        if not isinstance(optimizer, torch.optim.Optimizer):
            return None
        self._stepped.add(optimizer)
        return self._keys.get(optimizer)

    def keys(self) -> set[Hashable]:
        return set(self._keys.values())

    def parameters(self) -> list[torch.Tensor]:
        """Return the parameters of all known optimizers, including older ones that have stepped during the capture."""
        return _parameters({*self._keys, *self._stepped})

    def made_here(self) -> list[torch.optim.Optimizer]:
        """Return the optimizers that were made during the capture, oldest first."""
        return list(self._keys)

    @property
    def expects_step(self) -> bool:
        """Whether to wait for a step. None ever shows of an optimizer that is unused, compiled, or run by a hook."""
        return bool(self._keys) and self._passes_without_accumulation < 3

    def backward_begins(self) -> None:
        """Detect gradient accumulation, in which gradients are kept and weights stay the same between passes."""
        parameters = _parameters(self._keys)
        versions = [parameter._version for parameter in parameters if not parameter.is_inference()]
        self._weights_were_kept = versions == self._versions
        accumulating = self._weights_were_kept and any(parameter.grad is not None for parameter in parameters)
        self._passes_without_accumulation = 0 if accumulating else self._passes_without_accumulation + 1
        self._versions = versions

    def pass_was_inner(self) -> None:
        """Do not count the latest pass against a step to come. Its result is part of a loss, as in a PINN."""
        if self._weights_were_kept and self._passes_without_accumulation:
            self._passes_without_accumulation -= 1


def _parameters(optimizers: Iterable[torch.optim.Optimizer]) -> list[torch.Tensor]:
    return [one for optimizer in optimizers for group in optimizer.param_groups for one in group["params"]]
