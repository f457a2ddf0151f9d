"""Reports the moments between a backward pass and the update at which a step's gradients can be read."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.nn.utils import clip_grad
from torch.optim.optimizer import register_optimizer_step_pre_hook

from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.torch_internals import not_compiled

# Every function of torch that clips passes the gradients to this one first. It is looked up at each call, so it is
# reached however the script imported those functions.
_BEFORE_CLIPPING = "_group_tensors_by_device_and_dtype"


class UpdateListener(Protocol):
    def awaits_update(self) -> bool: ...

    def loss_is_scaled(self, scaler: Any) -> None: ...

    def clipping_begins(self, gradients: Sequence[torch.Tensor]) -> None: ...

    def update_begins(self, optimizer: torch.optim.Optimizer) -> None:
        """Handle an optimizer that has its gradients, and has not yet changed them or the parameters."""


def install_update_hooks(patches: Patches, listener: UpdateListener) -> None:
    """The hooks stay until the capture ends: removing them earlier would recompile code in a timed step."""

    @not_compiled
    def before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling() or not listener.awaits_update():
            return None
        if callable(closure := kwargs.get("closure")):
            return args, {**kwargs, "closure": _then(closure, listener.update_begins, optimizer)}
        if len(args) > 1 and callable(args[1]):
            return (args[0], _then(args[1], listener.update_begins, optimizer), *args[2:]), kwargs
        listener.update_begins(optimizer)
        return None

    patches.on_undo(register_optimizer_step_pre_hook(before_step).remove)
    _announce(patches, torch.amp.GradScaler, "scale", listener.loss_is_scaled)
    if hasattr(clip_grad, _BEFORE_CLIPPING):
        _announce(patches, clip_grad, _BEFORE_CLIPPING, lambda lists: listener.clipping_begins(lists[0]))


def _then(closure: Callable[..., Any], report: Callable[[Any], None], optimizer: Any) -> Callable[..., Any]:
    @functools.wraps(closure)
    @not_compiled
    def closure_and_report(*args: Any, **kwargs: Any) -> Any:
        loss = closure(*args, **kwargs)
        report(optimizer)
        return loss

    return closure_and_report


def _announce(patches: Patches, owner: object, name: str, report: Callable[[Any], None]) -> None:
    """Report the first argument of each call. Unlike `Patches.wrap`, this breaks no graph of torch.compile."""
    original = getattr(owner, name)

    @functools.wraps(original)
    @not_compiled
    def report_and_call(first: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            report(first)
        return original(first, *args, **kwargs)

    patches.replace(owner, name, report_and_call)
