"""Finds the steps of an unmodified script as a capture does, with hooks that are cheap enough to leave in."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from backspan.capture.hooks import ranges, torch_internals
from backspan.capture.hooks.accelerator import may_have_accelerator
from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.suspend import capturing_cuda_graph
from backspan.capture.hooks.torch_internals import never_compiled, not_compiled, sequence_number
from backspan.capture.lines.user_code import UserFiles
from backspan.capture.options import SignalKind
from backspan.capture.session import Session
from backspan.capture.steps.discovery import STRENGTH, Signal, StepDetector, StepPattern
from backspan.runfile.layout import LOADER_FETCH_PREFIX, OPTIMIZER_STEP_PREFIX


@dataclass
class _TimedSignal(Signal):
    at_s: float = field(default_factory=time.perf_counter)


class StepFinder:
    def __init__(
        self,
        files: UserFiles,
        guard: FailureGuard,
        on_step: Callable[[], None],
        on_found: Callable[[list[float], bool], None],
        is_capturing: Callable[[], bool],
    ) -> None:
        """Once the step is known, `on_found` gets the times at which the steps so far ended.

        Its second argument says that those which were reported before were only a loader's fetches, and no training.
        """
        self._files, self._guard = files, guard
        self._on_step, self._on_found = on_step, on_found
        self._optimizers = OptimizerTracker()
        self._detector = StepDetector(None, self._optimizers)
        self._pattern: StepPattern | None = None
        self._reported_kind: SignalKind | None = None
        self._backward_hook = Patches(guard)
        self._hooks_backward = True
        self._updates = 0
        # Whether every update ends a step, as in most loops, so that nothing else has to be looked at.
        self._has_one_optimizer = self._has_nested_updates = False
        self._may_use_graphs = may_have_accelerator()
        self._sequence_after_backward = -1
        # Signals from inside a capture's own hooks, where it lets no step end.
        self._deferred: list[tuple[SignalKind, Hashable]] = []
        self._is_capturing = is_capturing

    def install(self) -> None:
        patches = Patches(self._guard)
        patches.wrap(torch.optim.Optimizer, "__init__", self._init_optimizer)
        patches.wrap(torch.amp.GradScaler, "step", self._scaler_step)
        patches.wrap(torch.cuda.CUDAGraph, "replay", self._replay)
        self._backward_hook.wrap(*torch_internals.RUN_BACKWARD, self._run_backward)
        ranges.observe_exits((OPTIMIZER_STEP_PREFIX, LOADER_FETCH_PREFIX), self._range_left)

    def deliver_deferred(self) -> None:
        while self._deferred:
            self._signal(*self._deferred.pop(0))

    def finish(self) -> None:
        """Report the best guess at the steps of a loop that ended before its pattern was certain."""
        if self._pattern is None and self._detector.signals:
            self._report_found()

    def _range_left(self, name: str) -> None:
        try:
            if name.startswith(LOADER_FETCH_PREFIX):
                if not self._has_one_optimizer:
                    self._signal("loader", None)
            elif self._has_one_optimizer and not (self._may_use_graphs and capturing_cuda_graph()):
                self._updates += 1
                self._on_step()
            elif _is_inside_update(frame := sys._getframe(2)):
                self._has_nested_updates = True
            else:
                self._updates += 1
                if capturing_cuda_graph():
                    self._detector.has_graphed_optimizer = True
                    self._look_afresh()
                else:
                    self._signal("optimizer", self._optimizers.stepped(frame.f_locals.get("self")))
        except Exception as error:
            if not self._guard.absorb(error):
                raise

    def _init_optimizer(self, init: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        self._optimizers.made(optimizer, self._user_line())
        self._has_one_optimizer = False

    @not_compiled
    def _scaler_step(self, step: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """A step ends even if the scaler skipped its update."""
        before = self._updates
        result = step(scaler, optimizer, *args, **kwargs)
        if self._updates == before and scaler.is_enabled():
            self._signal("optimizer", self._optimizers.stepped(optimizer))
        return result

    @not_compiled
    def _replay(self, replay: Callable[[Any], None], graph: Any) -> None:
        replay(graph)
        if self._detector.has_graphed_optimizer or self._reported_kind in (None, "loader", "replay"):
            self._signal("replay", id(graph))

    @not_compiled
    def _run_backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch_internals.graph_task_id() != -1 or torch_internals.compiler_is_tracing() or capturing_cuda_graph():
            return run(*args, **kwargs)
        key = self._begin_backward(), bool(args[3] if len(args) > 3 else kwargs.get("create_graph"))
        result = run(*args, **kwargs)
        self._sequence_after_backward = sequence_number()
        if self._is_capturing():
            self._deferred.append(("backward", key))
        else:
            self._signal("backward", key)
        return result

    @never_compiled
    def _begin_backward(self) -> Hashable:
        if self._pattern is None:
            self._optimizers.backward_begins()
        return self._user_line(), sequence_number() != self._sequence_after_backward

    def _user_line(self) -> Hashable:
        frame = self._files.innermost(sys._getframe(1))
        return (frame.f_code.co_filename, frame.f_lineno) if frame else None

    @never_compiled
    def _signal(self, kind: SignalKind, key: Hashable) -> None:
        pattern = self._pattern
        if pattern and STRENGTH[kind] < STRENGTH[pattern.kind]:
            return
        if self._guard.failure:
            # The watch needs one more step to remove a running capture.
            self._on_step()
            return
        if pattern and kind == pattern.kind and not pattern.is_lost:
            if pattern.ends_step(Signal(kind, key, 0)):
                self._on_step()
            return
        if pattern:
            self._look_afresh()
        if self._detector.add(_TimedSignal(kind, key, sequence_number())) and (found := self._detector.pattern()):
            self._pattern = found
            is_alone = found.length == 1 and len(self._optimizers.made_here()) == 1 and not self._has_nested_updates
            self._has_one_optimizer = kind == "optimizer" and is_alone
            if kind == "optimizer" and self._hooks_backward and Session.running is None:
                self._hooks_backward = False
                self._backward_hook.undo()
            self._report_found()

    def _look_afresh(self) -> None:
        self._has_one_optimizer = False
        earlier, self._detector = self._detector, StepDetector(None, self._optimizers)
        self._pattern, self._detector.has_graphed_optimizer = None, earlier.has_graphed_optimizer

    def _report_found(self) -> None:
        kind = self._detector.signals[-1].kind
        was_no_training = self._reported_kind == "loader" and kind != "loader"
        self._reported_kind = kind
        ends = [signal.at_s for signal in self._detector.step_ends() if isinstance(signal, _TimedSignal)]
        self._on_found(ends, was_no_training)


def _is_inside_update(frame: FrameType) -> bool:
    """Tell whether an optimizer that wraps this one, or a subclass's `step`, is still running."""
    outer = frame.f_back
    for _ in range(6):
        if outer is None or outer.f_code is frame.f_code:
            return outer is not None
        outer = outer.f_back
    return False
