"""Wraps the few torch functions that show a training loop's structure, and reports their calls to a listener."""

import contextlib
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any

import torch

from backspan.capture.hooks import threads, torch_internals
from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.listener import LoopListener
from backspan.capture.hooks.loaders import LoaderTimer
from backspan.capture.hooks.modules import ModuleHooks
from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.ranges import RangeHooks
from backspan.capture.hooks.torch_internals import fast_range, never_compiled, not_compiled, sequence_number
from backspan.capture.lines.user_code import UserFiles
from backspan.runfile.layout import (
    BACKWARD_PASS,
    GRAPH_MAKING_BACKWARD_PASS,
    LOADER_FETCH_PREFIX,
    OPTIMIZER_STEP_PREFIX,
)


class _ThreadState(threading.local):
    """How deep this thread is in backward passes, optimizer steps and fetches, and what it last did."""

    backward = 0
    optimizer = 0
    optimizer_steps = 0
    fetch = 0
    sequence_after_backward = -1


class TorchHooks:
    def __init__(self, listener: LoopListener, files: UserFiles, guard: FailureGuard) -> None:
        # The hooks hold the listener only through this proxy, so every callback is guarded.
        self._listener = guard.proxy(listener)
        self.patches = Patches(guard)
        self.modules = ModuleHooks(self._listener)
        guarded = guard.proxy(self)
        self.ranges = RangeHooks(
            (OPTIMIZER_STEP_PREFIX, LOADER_FETCH_PREFIX), guarded._range_entered, guarded._range_left
        )
        self.optimizers = OptimizerTracker()
        self.loaders = LoaderTimer()
        # Whether the latest backward pass came from `autograd.grad`.
        self.returns_gradients = False
        self.saw_transforms = False
        self._files = files
        self._thread = _ThreadState()
        # While the script's own profiler records, Backspan adds no range to its trace.
        self._other_profiler_is_on = False

    @property
    def nested(self) -> bool:
        """Whether this thread is inside a backward pass or a fetch, where no step can end."""
        return bool(self._thread.backward or self._thread.fetch) or torch_internals.graph_task_id() != -1

    def install(self) -> None:
        self.patches.wrap(*torch_internals.RUN_BACKWARD, self._run_backward)
        self.patches.wrap(*torch_internals.PREPARE_PROFILER, self._prepare_profiler)
        self.patches.wrap(torch.autograd.profiler.profile, "__exit__", self._exit_profiler)
        self.patches.wrap(torch.optim.Optimizer, "__init__", self._init_optimizer)
        self.patches.wrap(torch.amp.GradScaler, "step", self._scaler_step)
        self.patches.wrap(torch.cuda.CUDAGraph, "replay", self._replay)
        self.ranges.install(self.patches)
        self.patches.on_undo(threads.subscribe(self._listener.thread_starts, self._listener.thread_ends))

    def uninstall(self) -> None:
        self.modules.uninstall()
        self.patches.undo()

    def look_for_transforms(self) -> None:
        """Note whether a `torch.func` transform is running, since shapes must not be recorded then."""
        self.saw_transforms |= torch_internals.transforms_are_active()

    @not_compiled
    def _run_backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.nested or torch_internals.compiler_is_tracing():
            return run(*args, **kwargs)
        create_graph = bool(args[3] if len(args) > 3 else kwargs.get("create_graph"))
        # `create_graph` is part of the key, since an inner gradient and the pass through it can share a line.
        roots = args[0] if args else ()
        key = self._begin_backward(roots), create_graph
        self._listener.graph_is_complete(roots)
        name = GRAPH_MAKING_BACKWARD_PASS if create_graph else BACKWARD_PASS
        self._thread.backward += 1
        self._listener.engine_starts(name)
        try:
            with contextlib.nullcontext() if self._other_profiler_is_on else fast_range(name):
                result = run(*args, **kwargs)
        finally:
            self._listener.engine_stops(name, bool(args[2] if len(args) > 2 else kwargs.get("keep_graph")))
            self._thread.backward -= 1
        inputs = args[4] if len(args) > 4 else kwargs.get("inputs")
        self.returns_gradients = bool(result)
        self._listener.gradients_are_complete(roots, list(zip(inputs or (), result or (), strict=False)))
        self._thread.sequence_after_backward = sequence_number()
        self._listener.signal("backward", key)
        return result

    @never_compiled
    def _begin_backward(self, roots: Sequence[Any]) -> Hashable:
        """Identify a backward call by its line, and by whether a forward pass came since the last one."""
        self.look_for_transforms()
        self._listener.backward_begins(roots)
        return self._user_line(), sequence_number() != self._thread.sequence_after_backward

    def _user_line(self) -> Hashable:
        frame = self._files.innermost(sys._getframe(1))
        return (frame.f_code.co_filename, frame.f_lineno) if frame else None

    def _init_optimizer(self, init: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        self.optimizers.made(optimizer, self._user_line())

    @not_compiled
    def _scaler_step(self, step: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Signal the step even if the scaler skipped its optimizer after an overflow, or a compiled one went unseen."""
        before = self._thread.optimizer_steps
        result = step(scaler, optimizer, *args, **kwargs)
        if self._thread.optimizer_steps == before and not self._thread.optimizer and scaler.is_enabled():
            self.optimizers.skipped += torch_internals.found_overflow(scaler, optimizer)
            self._listener.signal("optimizer", self.optimizers.stepped(optimizer))
        return result

    @not_compiled
    def _replay(self, replay: Callable[[Any], None], graph: Any) -> None:
        replay(graph)
        self._listener.signal("replay", id(graph))

    def _prepare_profiler(self, prepare: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if not self.ranges.switching:
            self._other_profiler_is_on = True
            self._listener.other_profiler(True)
        prepare(*args, **kwargs)

    def _exit_profiler(self, leave: Callable[..., Any], *args: Any) -> Any:
        result = leave(*args)
        if not self.ranges.switching:
            self._other_profiler_is_on = False
            self._listener.other_profiler(False)
        return result

    def _range_entered(self, name: str, frame: FrameType) -> None:
        if name.startswith(OPTIMIZER_STEP_PREFIX):
            self._thread.optimizer += 1
        elif name.startswith(LOADER_FETCH_PREFIX):
            iterator = frame.f_locals.get("self")
            self._listener.signal("loader", id(getattr(iterator, "_dataset", None)))
            self._thread.fetch += 1
            self._listener.fetching(True)
            self.loaders.fetch_begins(iterator)

    def _range_left(self, name: str, frame: FrameType, normally: bool) -> None:
        if name.startswith(OPTIMIZER_STEP_PREFIX):
            self._thread.optimizer -= 1
            if normally and not self._thread.optimizer:
                self._thread.optimizer_steps += 1
                self._listener.signal("optimizer", self.optimizers.stepped(frame.f_locals.get("self")))
        elif name.startswith(LOADER_FETCH_PREFIX):
            self._thread.fetch -= 1
            self.loaders.fetch_ends()
            self._listener.fetching(bool(self._thread.fetch))
