"""Traces the first steps, so that a script that ends during them still gets a report.

It records the host only. Beside a GPU it records lightly, since any profiler would start the driver and attach a
tracer that slows the unprofiled steps. Set-up code is traced too, since nothing announces the first step. So a budget
ends a window that has grown large, and the next module call or backward pass begins another.
"""

from __future__ import annotations

import bisect
import contextlib
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch
from torch.nn import Module

from backspan.capture.hooks.modules import ModuleHooks
from backspan.capture.hooks.torch_internals import sequence_number
from backspan.capture.lines.tracer import Tracer
from backspan.capture.steps import heap
from backspan.capture.steps.clock import synchronize
from backspan.capture.steps.discovery import Signal
from backspan.capture.steps.graph_size import GraphSize
from backspan.capture.steps.profiler_window import ProfilerWindow

_MARK_BUDGET = 200_000
_NODE_BUDGET = 40_000
_MANY_NODES = 5_000
_EVENT_BUDGET = 5_000_000
_NODES_PER_CHECK = 1000


@dataclass
class _TracedWindow:
    tracer: Tracer
    first_sequence: int
    last_sequence: int
    # The mark at which the first step seems to begin: the line that first ran a module or made a node.
    first_step_mark: int | None = None
    has_backward: bool = False
    # The mark of the latest signal that followed a backward pass, or of the window's start: a graph began there.
    graph_mark: int = 0
    has_whole_step: bool = False
    checked_sequence: int = 0
    largest: GraphSize = field(default=GraphSize(0, 0, 0))
    # The mark of each signal, by the signal's id. The signal is held to keep that id unique.
    marks: dict[int, tuple[Signal, int]] = field(default_factory=dict)


class _GraphToken:
    """Stored in a node's metadata, so that a weak reference can tell whether the node is still alive."""


class Warmup:
    def __init__(
        self,
        begin_window: Callable[[], Tracer | None],
        on_module: Callable[[Module, weakref.ref[object] | None], None],
        module_hooks: ModuleHooks,
        *,
        step_begins_at_once: bool,
        may_lighten: bool,
    ) -> None:
        self._may_lighten = may_lighten
        self._begin_window = begin_window
        self._on_module = on_module
        self._module_hooks = module_hooks
        self._step_begins_at_once = step_begins_at_once
        self._current: _TracedWindow | None = None
        self._kept: list[_TracedWindow] = []
        self._over = False

    @property
    def tracer(self) -> Tracer | None:
        return self._current.tracer if self._current else None

    @property
    def is_over_budget(self) -> bool:
        """Whether a loop has run long within one line, where the tracer's own checks do not see it."""
        tracer = self.tracer
        return tracer is not None and not tracer.window.light and tracer.events > _EVENT_BUDGET

    @property
    def events_per_node(self) -> float:
        """The trace events for each node in the largest graph that was traced."""
        size = max((traced.largest for traced in self._kept), key=lambda size: size.nodes, default=None)
        return size.trace_events / size.nodes if size and size.nodes else 0

    def resume(self) -> None:
        """Trace this thread, unless it is traced already or the warm-up is over."""
        if self._over or (self.tracer and self.tracer.window.thread == threading.get_ident()):
            return
        self._end_window()
        tracer = self._begin_window()
        if tracer is None:
            return
        self._module_hooks.report_all_calls(False)
        sequence = sequence_number()
        self._current = _TracedWindow(tracer, sequence, sequence, 0 if self._step_begins_at_once else None)
        self._step_begins_at_once = False
        tracer.on_progress = self._on_progress
        tracer.on_module_return = self._on_module_return
        if threading.current_thread() is not threading.main_thread():
            tracer.on_handover = self._on_handover
        tracer.start()

    def suspend(self) -> None:
        """End this thread's window. The next module call or backward pass on any thread begins another."""
        if self.tracer is None or self.tracer.window.thread != threading.get_ident():
            return
        self._end_window()
        self._module_hooks.report_all_calls(not self._over)

    def finish(self) -> None:
        self.abandon()
        self._end_window()

    def spill_large_windows(self, folder: Path) -> None:
        """Move large recordings to disk. In memory they fragment the heap, which slows the next steps by 3 to 6%."""
        large = [kept for kept in self._kept if kept.last_sequence - kept.first_sequence > _MANY_NODES]
        for traced in (kept for kept in large if not kept.tracer.window.light):
            # If the folder cannot be written, writing the run file reports that later.
            with contextlib.suppress(OSError):
                traced.tracer.window.spill(folder)
        if large:
            heap.reclaim()

    def abandon(self) -> None:
        """Begin no more windows."""
        self._over = True
        self._module_hooks.report_all_calls(False)

    def note(self, signal: Signal) -> None:
        """Put a mark at a signal, since it may turn out to have ended a step."""
        traced = self._current
        if traced is None or traced.tracer.window.thread != signal.thread:
            return
        if traced.tracer.window.light and signal.kind in ("optimizer", "step"):
            # The step lasts until its work on the device is done.
            synchronize()
        traced.marks[id(signal)] = signal, traced.tracer.mark()
        traced.last_sequence = signal.sequence
        traced.has_whole_step |= traced.has_backward
        if signal.kind == "backward":
            traced.graph_mark = len(traced.tracer.window.marks) - 1
        traced.has_backward |= signal.kind == "backward"
        if signal.kind == "loader" and traced.first_step_mark is None:
            traced.first_step_mark = len(traced.tracer.window.marks) - 1

    def keep_to_budget(self) -> None:
        """End the window if it has grown too large. Call this where a step may have ended."""
        traced = self._current
        if traced is None or (traced.tracer.window.light and traced.has_backward and not traced.has_whole_step):
            return
        if traced.tracer.effort > _MARK_BUDGET or traced.last_sequence - traced.first_sequence > _NODE_BUDGET:
            self._cut_off(traced)

    def cut_off(self) -> None:
        if self._current:
            self._cut_off(self._current)

    def lighten_if_huge(self) -> None:
        """Go on without torch's profiler, if the graph that this thread is building has turned out to be huge."""
        traced = self._current
        if traced is None or not (window := traced.tracer.window).marks or window.thread != threading.get_ident():
            return
        # The time before the graph's first node may be that of the script's set-up.
        first = max(bisect.bisect_right(window.sequences, window.sequences[traced.graph_mark]) - 1, traced.graph_mark)
        tracer = traced.tracer
        seconds = (perf_counter_ns() - tracer.spent_ns - window.times_ns[first]) / 1e9
        size = GraphSize(sequence_number() - window.sequences[first], seconds, tracer.events - window.events[first])
        traced.largest = max(traced.largest, size, key=lambda one: one.nodes)
        if self._may_lighten and not window.light and size.is_huge:
            with tracer.own_work():
                window.lighten(tracer.mark_now)

    def _cut_off(self, traced: _TracedWindow) -> None:
        traced.tracer.window.cut_short = True
        self._over = traced.has_backward
        self.suspend()

    def best_window(self, step_ends: list[Signal]) -> tuple[ProfilerWindow, bool] | None:
        """Return the window to report if the script gets no further, and whether it has only the first step."""
        for traced in reversed(self._kept):
            ends = [traced.marks[id(signal)][1] for signal in step_ends if id(signal) in traced.marks]
            if len(ends) > 1:
                traced.tracer.window.steps = list(pairwise(ends))
                return traced.tracer.window, False
        for traced in sorted(self._kept, key=lambda traced: traced.has_backward)[::-1]:
            window = traced.tracer.window
            if traced.has_backward or window.has_ops():
                ends = [traced.marks[id(signal)][1] for signal in step_ends if id(signal) in traced.marks]
                start, last = traced.first_step_mark or 0, len(window.marks) - 1
                whole = bool(ends) and ends[0] > start
                window.steps = [(start, ends[0] if whole else last)]
                window.cut_short &= not whole
                window.has_step = whole or traced.has_backward
                return window, True
        return None

    def _end_window(self) -> None:
        traced, self._current = self._current, None
        if traced is None:
            return
        window = traced.tracer.window
        traced.tracer.stop()
        if window.thread == threading.get_ident():
            traced.tracer.mark()
        window.stop()
        if window.complete:
            earlier = [kept for kept in self._kept if kept.has_backward] or self._kept
            self._kept = [*earlier[-1:], traced]

    def _on_progress(self) -> None:
        traced = self._current
        if traced is None:
            return
        in_step = traced.tracer.in_module or sequence_number() != traced.last_sequence
        if in_step and traced.first_step_mark is None:
            traced.first_step_mark = max(len(traced.tracer.window.marks) - 1, 0)
        if not traced.tracer.window.light and sequence_number() - traced.checked_sequence > _NODES_PER_CHECK:
            traced.checked_sequence = sequence_number()
            self.lighten_if_huge()
        # A step that is under way gets more room, but not without bound.
        if traced.tracer.effort > _MARK_BUDGET * (10 if in_step else 1):
            self._cut_off(traced)

    def _on_handover(self) -> None:
        """A thread that has run no backward pass may be a worker. No other thread could stop its profiler later."""
        if (traced := self._current) and not traced.has_backward and not traced.tracer.in_module:
            self.suspend()

    def _on_module_return(self, module: Module, output: Any) -> None:
        # Losses and activations are often made anew for each call, so they do not help to find the step.
        if next(module.children(), None) is not None or next(module.parameters(), None) is not None:
            self._on_module(module, _weak_graph_reference(output))


def _weak_graph_reference(output: Any) -> weakref.ref[object] | None:
    """Return a weak reference that stays alive as long as the autograd graph behind a module's output."""
    if isinstance(output, torch.Tensor):
        if output.grad_fn is None:
            return None
        metadata: Any = output.grad_fn.metadata
        return weakref.ref(metadata.setdefault("backspan", _GraphToken()))
    parts = output.values() if isinstance(output, dict) else output if isinstance(output, tuple | list) else ()
    return next(filter(None, map(_weak_graph_reference, parts)), None)
