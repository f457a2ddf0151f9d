"""Follows one thread's Python execution, and marks each change of line or module in a profiler window."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any, Generic, Protocol, TypeVar

from torch.nn import Module

from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.suspend import suspension
from backspan.capture.hooks.torch_internals import MODULE_CALL, never_compiled
from backspan.capture.lines import imports
from backspan.capture.lines.compiled import KernelLineFinder, KernelLines
from backspan.capture.lines.labels import LOST_LABEL, NO_LABEL, ORIGINAL, CodeLine, LabelRegistry, code_line_of
from backspan.capture.lines.tight_loops import TightLoops
from backspan.capture.lines.trace_slot import Trace, TraceSlot
from backspan.capture.lines.user_code import API_FILE, UserFiles
from backspan.capture.steps.profiler_window import ProfilerWindow

_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_CALLS_PER_CHECK = 4096
# This many calls into a library cost about as much as one mark.
_CALLS_PER_MARK = 16
# The names of a module's method, and of the functions from which Inductor calls its kernels.
_TRACED_FUNCTION_NAMES = {"forward", "call", *(f"partition_{number}" for number in range(256))}
# Python's queues, futures and events are all built on these.
_HANDOVERS = (threading.Condition.notify.__code__, threading.Condition.wait.__code__)


class Companion(Protocol):
    """Something that runs for as long as the tracer does."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def step_ended(self) -> None:
        """This is called when the first step begins, too."""

    def line_changed(self) -> None:
        """This is called only while the tracer is muted, and so makes no marks."""


class ModuleWatcher(Protocol):
    """These calls count as the tracer's time, so they must be quick and run no op."""

    def module_begins(self, module: Module, frame: FrameType) -> None: ...

    def module_ends(self, frame: FrameType) -> None: ...


class MarkSink(Protocol):
    marks: list[int]

    @property
    def light(self) -> object: ...

    def mark(self, label: int, program_ns: int, events: int) -> int: ...


_Sink = TypeVar("_Sink", bound=MarkSink)


class LineTracer(Generic[_Sink]):
    """Python raises a trace function's exception in the traced code, so both trace functions catch their own.

    They use `try` and not the guard's `with`, which would add two calls to every line.
    """

    def __init__(self, window: _Sink, labels: LabelRegistry, files: UserFiles, guard: FailureGuard) -> None:
        self.window = window
        self.label = NO_LABEL
        # Set while a loader fetches: that time has a row of its own, and datasets can run many lines.
        self.muted = False
        # Called before a new mark, and now and then while only library code runs.
        self.on_progress: Callable[[], None] | None = None
        # Called with an outermost module and its output when it returns.
        self.on_module_return: Callable[[Module, Any], None] | None = None
        # Called with an outermost module and its frame when it begins.
        self.on_module_call: Callable[[Module, FrameType], None] | None = None
        # Called when the thread hands a result to another, or waits for one.
        self.on_handover: Callable[[], None] | None = None
        # Called when the window's steps begin, and when each ends.
        self.on_boundary: Callable[[], None] | None = None
        self.companion: Companion | None = None
        self.module_watcher: ModuleWatcher | None = None
        self.site: CodeLine | None = None
        # The line in force where none of the thread's frames is the program's.
        self.outer_site: CodeLine | None = None
        # When the current trace function began, the time spent in all of them, and how many events they had.
        self.entered_ns = self.spent_ns = self.events = 0
        self._labels = labels
        self._files = files
        self._guard = guard
        self._slot = TraceSlot(self._on_call, self._enter_running)
        self._graphs = KernelLineFinder(files.counts)
        self._modules: list[tuple[FrameType, Module]] = []
        self._kernels: dict[FrameType, KernelLines] = {}
        self._calls = 0
        self._loops = TightLoops()
        # While `site` is in an installed package, the program's own line that led to it.
        self._caller: CodeLine | None = None
        self._active = False

    @property
    def in_module(self) -> bool:
        return bool(self._modules)

    @property
    def is_tracing(self) -> bool:
        return self._active and self._slot.is_open

    @property
    def effort(self) -> int:
        """The tracing work done so far, in units of one mark."""
        return len(self.window.marks) + self._loops.skipped + self._calls // _CALLS_PER_MARK

    def start(self) -> None:
        """Start tracing, also in the frames that are already running."""
        was_active, self._active = self._active, True
        self._slot.open(sys._getframe())
        self._labels.had_other_tracer |= self._slot.other_trace is not None
        if self.companion and not was_active:
            self.companion.start()

    def stop(self) -> None:
        """Stop, and leave the thread with any other trace function that it has, such as a debugger's."""
        self._notice_loss()
        self._end_thinning()
        self._active = False
        self._slot.close()
        if self.companion:
            self.companion.stop()

    def mark(self) -> int:
        if self._notice_loss():
            self.start()
        if self.companion:
            self.companion.step_ended()
        return self.mark_now()

    def mark_now(self) -> int:
        """Add a mark that ends no step."""
        self._end_thinning()
        self.entered_ns = perf_counter_ns()
        return self._mark(self.label)

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """Stop the clock of a light recording. In a profiler's trace a range marks such work."""
        began_ns, entered_ns, spent_ns, events = perf_counter_ns(), self.entered_ns, self.spent_ns, self.events
        with self.paused() if self.window.light else contextlib.nullcontext():
            try:
                yield
            finally:
                if self.window.light:
                    # A trace function that called this must not count the time again.
                    took_ns = perf_counter_ns() - began_ns
                    self.entered_ns, self.spent_ns, self.events = entered_ns + took_ns, spent_ns + took_ns, events

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave this thread untraced for a while. A traced thread runs Python at half the speed."""
        is_alone = self.is_tracing and not (self._slot.other_trace or self._slot.was_replaced)
        resume = self._slot.pause() if is_alone and self._slot.is_on_this_thread else None
        try:
            yield
        finally:
            if resume:
                resume()

    def _end_thinning(self) -> None:
        """Give the last mark the current label. Of the lines since that mark, only this one can have run an op."""
        if self._loops.unmarked and self.window.marks[-1:] not in ([], [LOST_LABEL]):
            self.window.marks[-1] = self.label
        self._loops.unmarked = 0

    def _mark(self, label: int) -> int:
        self._loops.unmarked = 0
        return self.window.mark(label, self.entered_ns - self.spent_ns, self.events)

    def _notice_loss(self) -> bool:
        """Return whether our trace function was replaced. If so, void the last mark, or it would claim later ops."""
        lost = self._active and self._slot.was_replaced
        if lost:
            self.window.marks[-1:] = [LOST_LABEL] * bool(self.window.marks)
            self.label = NO_LABEL
        return lost

    def _enter_running(self, frames: list[FrameType]) -> list[Trace | None]:
        self._modules, self.entered_ns = [], perf_counter_ns()
        local = [self._enter(frame) for frame in frames]
        self._move_to(frames[-1])
        self._update()
        return local

    @never_compiled
    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        self.entered_ns = perf_counter_ns()
        try:
            if not self._active:
                self._slot.close()
                return None
            self._calls += 1
            self.events += 1
            code = frame.f_code
            if code.co_name == "<module>" and self._skips_import(code):
                return None
            if code is MODULE_CALL or self._files[code.co_filename] or code.co_name in _TRACED_FUNCTION_NAMES:
                local = self._enter(frame)
                self._update()
                return local
            if code.co_filename == API_FILE:
                return self._on_event
            if self.on_handover and code in _HANDOVERS:
                self.on_handover()
            if self.on_progress and not self._calls % _CALLS_PER_CHECK:
                self.on_progress()
            # A library's lines would each cost a call into the interpreter's tracing, whose time cannot be measured.
            if not (self._slot.other_trace or code.co_flags & _RESUMABLE):
                frame.f_trace_lines = False
        except Exception as error:
            self._fail(error)
        finally:
            self.spent_ns += perf_counter_ns() - self.entered_ns
        return None

    def _skips_import(self, code: CodeType) -> bool:
        """Pause until the import ends, if this is the code of a library's module that is being imported."""
        file = self._files[code.co_filename]
        if self.companion or self._slot.other_trace or (file and not file.installed_as) or not imports.is_under_way():
            return False
        imports.when_it_ends(self._slot.pause())
        return True

    def _enter(self, frame: FrameType) -> Trace | None:
        code = frame.f_code
        counts = self._files[code.co_filename] is not None
        if code is MODULE_CALL or code.co_name == "forward":
            module = frame.f_locals.get("self")
            if isinstance(module, Module):
                if original := module.__dict__.get(ORIGINAL):
                    module = original()
                self._labels.note_module(module, None if self._modules else self._files.innermost(frame.f_back))
                if self.on_module_call and not self._modules:
                    began_ns = perf_counter_ns()
                    self.on_module_call(module, frame)
                    if not self.window.light:
                        # The importer cuts this call out of the step, so it must not count as the tracer's time too.
                        self.spent_ns += began_ns - self.entered_ns
                        self.entered_ns = perf_counter_ns()
                if self.module_watcher and not (self._modules and self._modules[-1][1] is module):
                    self.module_watcher.module_begins(module, frame)
                self._modules.append((frame, module))
                if not (counts or self._slot.other_trace):
                    frame.f_trace_lines = False
                return self._on_event
        elif code.co_name in _TRACED_FUNCTION_NAMES and "extern_kernels" in frame.f_globals:
            sites = self._graphs.kernel_lines(frame)
            self._labels.lacks_compiled_lines |= sites is None
            if sites:
                self._kernels[frame] = sites
            return self._on_event if sites else None
        return self._on_event if counts or code.co_filename == API_FILE else None

    @never_compiled
    def _on_event(self, frame: FrameType, event: str, arg: Any) -> Any:
        """Handle a line or a return. Returning None leaves the frame's trace function as it is."""
        self.entered_ns = perf_counter_ns()
        self.events += 1
        if not self._active:
            return
        try:
            if event == "line":
                if frame not in self._kernels:
                    self._move_to(frame)
                elif site := self._kernels[frame].get(frame.f_lineno):
                    self.site = site
                else:
                    self._move_to(frame.f_back)
                self._update()
            elif event == "return":
                self._kernels.pop(frame, None)
                module = self._modules.pop()[1] if self._modules and self._modules[-1][0] is frame else None
                if module is not None and self.module_watcher:
                    self.module_watcher.module_ends(frame)
                self._move_to(frame.f_back)
                self._update()
                if module is not None and not self._modules and self.on_module_return:
                    self.on_module_return(module, arg)
        except Exception as error:
            self._fail(error)
        self.spent_ns += perf_counter_ns() - self.entered_ns

    def _fail(self, error: Exception) -> None:
        if not self._guard.absorb(error):
            raise error
        with self._guard:
            self.stop()

    def _update(self) -> None:
        if self.muted:
            if self.companion:
                self.companion.line_changed()
            return
        label = self._labels.id_of(self.site, id(self._modules[-1][1]) if self._modules else None, self._caller)
        # The program's code can run while recording is off, as a tensor subclass's does. A mark would be lost then.
        if label != self.label and not suspension.is_on:
            if self.on_progress:
                self.on_progress()
            if self._active and self._loops.line_ended(self.entered_ns - self.spent_ns, self.events):
                if not self._loops.was_quick:
                    self._end_thinning()
                self._mark(label)
            self.label = label

    def _move_to(self, frame: FrameType | None) -> None:
        frame = self._files.charged(frame)
        self.site = code_line_of(frame) if frame else self.outer_site
        file = self._files[frame.f_code.co_filename] if frame else None
        own = self._files.innermost(frame) if file and file.installed_as else None
        self._caller = code_line_of(own) if own else None


Tracer = LineTracer[ProfilerWindow]
