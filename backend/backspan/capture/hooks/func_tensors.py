"""Reads the tensors behind the wrappers of `torch.func`."""

from contextlib import AbstractContextManager
from typing import Any

import torch

_functorch: Any = torch._C._functorch


def outside_transforms() -> AbstractContextManager[Any]:
    """Run ops as if no transform were active. Give them only unwrapped tensors."""
    return torch._C._DisableFuncTorch()


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Return the plain tensor. Under `vmap` it holds the whole batch."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def without_own_level(tensor: torch.Tensor) -> torch.Tensor | None:
    """Remove the wrapper of one `torch.func.grad`. Returns None if the tensor belongs to further transforms too."""
    if _functorch.is_gradtrackingtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    is_wrapped = _functorch.is_functorch_wrapped_tensor(tensor) or _functorch.is_legacy_batchedtensor(tensor)
    return None if is_wrapped else tensor
