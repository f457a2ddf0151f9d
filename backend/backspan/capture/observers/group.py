"""Passes each call on to all observers."""

import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch.nn import Module

from backspan.capture.hooks.suspend import capturing_cuda_graph, profiler_suspended
from backspan.capture.lines.tracer import Tracer
from backspan.capture.memory.census import CensusObserver
from backspan.capture.memory.growth import GrowthObserver
from backspan.capture.memory.larger_steps import LargerStepObserver
from backspan.capture.observers.averaged import AverageObserver
from backspan.capture.observers.base import CaptureParts, Observer
from backspan.capture.observers.batches import BatchObserver
from backspan.capture.observers.compiler import CompilerObserver
from backspan.capture.observers.kept_graphs import KeptGraphObserver
from backspan.capture.observers.piled_hooks import HookObserver
from backspan.capture.observers.python_calls import CallObserver
from backspan.capture.observers.roofs import RoofObserver
from backspan.capture.observers.switches import SwitchObserver
from backspan.capture.observers.unused_graphs import UnusedGraphObserver
from backspan.model.observed.all import Observed

_KINDS = (
    SwitchObserver,
    HookObserver,
    KeptGraphObserver,
    UnusedGraphObserver,
    AverageObserver,
    CompilerObserver,
    BatchObserver,
    GrowthObserver,
    CensusObserver,
    LargerStepObserver,
    CallObserver,
    RoofObserver,
)
_MAX_CAUSE_CHARS = 200


class Observers:
    def __init__(self, parts: CaptureParts) -> None:
        self.warnings: list[str] = []
        self._observers = [kind(parts) for kind in _KINDS]

    def install(self) -> None:
        self._each(lambda observer: observer.install())

    def backward_begins(self, roots: Sequence[Any]) -> None:
        self._each(lambda observer: observer.backward_begins(roots))

    def module_returned(self, graph: weakref.ref[object] | None) -> None:
        self._each(lambda observer: observer.module_returned(graph))

    def attach(self, tracer: Tracer) -> None:
        """Take the calls of the detail steps' tracer."""

        def line_ended() -> None:
            self._each(lambda observer: observer.line_ended(tracer.label) if observer.follows_lines else None)

        def boundary() -> None:
            if tracer.on_progress:
                line_ended()
            self._each_unrecorded(lambda observer: observer.detail_boundary())
            tracer.on_progress = line_ended if any(observer.follows_lines for observer in self._observers) else None

        self._each(lambda observer: observer.detail_tracer_made(tracer))
        tracer.on_boundary, tracer.on_module_call = boundary, self.module_called

    def module_called(self, module: Module, frame: FrameType) -> None:
        self._each_unrecorded(lambda observer: observer.module_called(module, frame))

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        self._each_unrecorded(lambda observer: observer.graph_is_complete(roots))

    def result(self) -> Observed:
        observed = Observed()
        self._each(lambda observer: observer.add_to(observed))
        return observed

    def discard(self) -> None:
        """Free what the observers hold of the program's objects and of the recordings."""
        self._observers = []

    def _each_unrecorded(self, call: Callable[[Observer], None]) -> None:
        if not capturing_cuda_graph():
            with profiler_suspended(is_traced=True):
                self._each(call)

    def _each(self, call: Callable[[Observer], None]) -> None:
        """Tensor subclasses and new versions of torch can raise anything, and the timings are still good."""
        for observer in self._observers:
            try:
                call(observer)
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".splitlines()[0][:_MAX_CAUSE_CHARS]
                self.warnings.append(f"Backspan could not read {observer.subject} ({cause}).")
                self._observers = [other for other in self._observers if other is not observer]
