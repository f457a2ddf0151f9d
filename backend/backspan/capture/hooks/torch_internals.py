"""Looks up the private torch functions that the capture cannot do without, and names any that is missing."""

import contextlib
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any, TypeVar

import torch

from backspan.capture.hooks.torch_version import require_supported_torch
from backspan.errors import InputError

require_supported_torch()

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _private(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        raise InputError(f"Backspan cannot profile with torch {torch.__version__}: it has no torch.{path}.") from None


# The number that this thread's next autograd node will take.
sequence_number: Callable[[], int] = _private("_C._autograd._get_sequence_nr")
# A profiler range that costs a tenth of `record_function`.
fast_range: Callable[[str], AbstractContextManager[None]] = _private("_C._profiler._RecordFunctionFast")
# Switches this thread's profiler callbacks on or off.
enable_recording: Callable[[bool], None] = _private("autograd._enable_record_function")
profiler_enabled: Callable[[], bool] = _private("autograd._profiler_enabled")
# The module's `_is_profiler_enabled` covers every thread, and reading it is cheaper than any call.
profiler_state = _private("autograd.profiler")
_private("autograd.profiler._is_profiler_enabled")
# Returns -1 outside a backward pass. It works on the engine's own threads too.
graph_task_id: Callable[[], int] = _private("_C._current_graph_task_id")
# Whether a torch.func transform is running. Reading functorch's stack instead would create one, which the engine then
# copies for every node.
transforms_are_active: Callable[[], bool] = _private("_C._are_functorch_transforms_active")
# Returns None unless torch.compile is tracing, in which it runs backward passes of its own on fake tensors.
compiler_is_tracing: Callable[[], object] = _private("_guards.TracingContext.try_get")
# The backward node that this thread is running.
current_node: Callable[[], object] = _private("_C._current_autograd_node")
MODULE_CALL: CodeType = _private("nn.Module._call_impl").__code__

# The owner and name of each function that capture wraps.
RUN_BACKWARD = (torch.autograd, _private("autograd._engine_run_backward").__name__)
PREPARE_PROFILER = (torch.autograd.profiler.profile, _private("autograd.profiler.profile._prepare_trace").__name__)


def found_overflow(scaler: Any, optimizer: Any) -> bool:
    """Return whether a GradScaler saw a non-finite gradient. Call it between the scaler's `step` and `update`."""
    state = getattr(scaler, "_per_optimizer_states", {}).get(id(optimizer), {})
    return any(flag.item() for flag in state.get("found_inf_per_device", {}).values())


def _hide_from_compiler(function: _Function, *, callees_too: bool) -> _Function:
    frames = _private("_C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if callees_too else action.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        with contextlib.suppress(AttributeError):
            frames.skip_code(function.__code__)
    return function


def not_compiled(function: _Function) -> _Function:
    """Keep torch.compile from compiling a wrapper. What the wrapper calls is compiled as before."""
    return _hide_from_compiler(function, callees_too=False)


def never_compiled(function: _Function) -> _Function:
    """Keep torch.compile from compiling a callback or anything that it calls."""
    return _hide_from_compiler(function, callees_too=True)
