"""One capture, from installing the hooks to writing the run file. It passes each hook's call to the part in charge."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

import torch

from backspan.capture.autograd.inspector import GraphInspector, detail_window
from backspan.capture.hooks import threads
from backspan.capture.hooks.accelerator import may_have_accelerator
from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.listener import LoopListener
from backspan.capture.hooks.suspend import capturing_cuda_graph, profiler_suspended
from backspan.capture.hooks.torch_hooks import TorchHooks
from backspan.capture.hooks.torch_internals import enable_recording, never_compiled, profiler_enabled, sequence_number
from backspan.capture.light.recorder import LightRecorder
from backspan.capture.lines import imports
from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.lines.trace_slot import close_this_threads_slot
from backspan.capture.lines.tracer import LineTracer, Tracer
from backspan.capture.lines.user_code import UserFiles
from backspan.capture.lines.worker_threads import WorkerThreads
from backspan.capture.memory.checkpointing import Checkpointing
from backspan.capture.memory.errors import find_refusal
from backspan.capture.memory.exhaustion import ExhaustionRecorder
from backspan.capture.observers.base import CaptureParts
from backspan.capture.observers.group import Observers
from backspan.capture.options import Options, SignalKind
from backspan.capture.output import write_run_file
from backspan.capture.provenance import Subject
from backspan.capture.steps import allocator, heap
from backspan.capture.steps.deadlines import Deadlines, is_in_own_work
from backspan.capture.steps.discovery import Signal, StepPattern
from backspan.capture.steps.forks import is_for_a_short_epoch
from backspan.capture.steps.load import LoadMeter
from backspan.capture.steps.loop import LoopCapture
from backspan.capture.steps.profiler_window import ProfilerWindow, stop_this_threads_profiler
from backspan.capture.steps.schedule import Schedule, Tracers
from backspan.capture.steps.selection import NO_STEP, RAN_OUT, CaptureResult, explain_no_result
from backspan.capture.steps.torch_profiler import release_cupti
from backspan.capture.steps.training_thread import TrainingThread
from backspan.capture.steps.warmup import Warmup
from backspan.capture.steps.watchdog import MainThreadCall, Watchdog
from backspan.errors import InputError


class Session(LoopListener):
    """The capture behind `backspan.profile`: it is silent, and the program runs on after it.

    An error in the capture never reaches the program. It is kept in `failure`, and the session shuts down when the
    step ends. Hooks may call from any thread, so one lock covers the state of the loop.
    """

    running: ClassVar[Session | None] = None
    # Whether the session runs inside a `with` block of the program, as opposed to around a whole script.
    _is_embedded: ClassVar[bool] = True
    _compresses: ClassVar[bool] = True

    def __init__(self, options: Options, subject: Subject, out: Path) -> None:
        # After `close`, one of these two is set.
        self.written: Path | None = None
        self.problem: str | None = None
        self._options = options
        self._subject = subject
        self._out = out
        self._guard = FailureGuard(self._report_failure)
        self._labels = LabelRegistry()
        self._files = UserFiles(subject.home, options.packages)
        self._hooks = TorchHooks(self, self._files, self._guard)
        self._inspector = GraphInspector(self._labels, self._files, self._hooks.optimizers)
        parts = CaptureParts(self._hooks.patches, self._files, self._labels, self._hooks.optimizers)
        self._observers, self._exhaustion = Observers(parts), ExhaustionRecorder(parts)
        self._checkpointing = Checkpointing(options.checkpoint, self._labels, self._hooks.patches)
        self._lock = threading.RLock()
        self._training_thread = TrainingThread()
        self._closed = False
        # Two profilers cannot nest, so nothing is recorded while the program runs its own.
        self._other_profiler_is_on = self._saw_other_profiler = False
        # The result of an earlier loop, which is reported if the current one gives none.
        self._earlier_result: CaptureResult | None = None
        self._loop = LoopCapture(options, self._hooks, self._labels, self._new_warmup())
        self._meter = LoadMeter(os.getpid())
        self._deadlines = Deadlines(options.patience_s)
        self._watchdog = Watchdog(self._guard.proxy(self)._look)
        self._pause = MainThreadCall(self._guard.proxy(self)._pause_if_due)

    @property
    def failure(self) -> Exception | None:
        return self._guard.failure

    @property
    def is_over(self) -> bool:
        return self._closed or self.failure is not None

    @never_compiled
    def start(self) -> None:
        Session.running = self
        with self._guard:
            if self._is_embedded:
                self._hooks.patches.on_undo(threads.observe())
            self._hooks.install()
            self._inspector.install(self._hooks.patches, self._guard, lambda: self._loop)
            imports.install(self._hooks.patches)
            self._observers.install()
            self._other_profiler_is_on = self._saw_other_profiler = profiler_enabled()
            self._watchdog.start()
            self._loop.warmup.resume()

    @never_compiled
    def close(self, ending: str | None, *, failed: bool = False) -> None:
        """Stop, and write what was recorded. `ending` begins the warning if that is too little. None writes nothing."""
        with self._lock:
            with self._guard:
                was_open = not self.is_over
                if was_open:
                    self._detach()
                    ending = RAN_OUT if ending and self._exhaustion.found else ending
                    self._write(ending, failed) if ending else self._finish_loop("")
                if self.failure is None:
                    stop_this_threads_profiler(self._hooks.ranges)
                    if was_open and self._is_embedded:
                        self._drop_recordings()
                        with self._hooks.ranges.reopened(recording=False):
                            release_cupti()
            if self.failure is not None:
                self.abandon()

    @never_compiled
    def note_error(self, error: BaseException) -> None:
        """Take the error that ends the program, while its frames still hold their tensors."""
        with self._lock, self._guard:
            if not (self.is_over or self._exhaustion.found) and (refusal := find_refusal(error)):
                self._exhaustion.note_refusal(refusal, self._loop)

    @never_compiled
    def abandon(self) -> None:
        """Remove every hook and profiler, whatever state they are in, and write nothing. Call it between two steps."""
        cleanups = [
            self._loop.warmup.finish,
            self._loop.interrupt_schedule,
            lambda: stop_this_threads_profiler(self._hooks.ranges),
            self._detach,
            *([self._drop_recordings] if self.failure is not None and self._is_embedded else []),
        ]
        with self._lock:
            for cleanup in cleanups:
                with self._guard:
                    cleanup()

    @never_compiled
    def signal(self, kind: SignalKind, key: Hashable, graph: weakref.ref[object] | None = None) -> None:
        """Handle an event that may end a step. The program calls this too, so it has a guard of its own."""
        with self._guard:
            if not self.is_over:
                self._handle_signal(kind, key, graph)
        if kind == "step" and self.failure is not None and not self._closed:
            self.abandon()

    def backward_begins(self, roots: Sequence[Any]) -> None:
        with self._lock:
            if self.is_over:
                return
            self._observers.backward_begins(roots)
            if self._training_thread.backward_begins() or self._loop.is_outranked_by("backward"):
                self._restart()
            if not self._training_thread.is_this_thread:
                self._loop.threads.other_thread_trains()
            elif self._loop.pattern is None:
                self._hooks.optimizers.backward_begins()
                self._loop.warmup.resume()
                self._loop.warmup.lighten_if_huge()

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        if self.is_over:
            return
        with self._own_work():
            self._inspector.before_pass(self._loop, roots)
            if detail_window(self._loop):
                self._observers.graph_is_complete(roots)
            elif self._loop.pattern is None and self._training_thread.is_this_thread:
                self._loop.threads.graph_is_complete(roots)
            if light := self._light():
                with profiler_suspended(is_traced=False):
                    light.hook(roots)

    def engine_starts(self, name: str) -> None:
        if light := self._light():
            light.pass_begins(name)

    def engine_stops(self, name: str, keeps_graph: bool) -> None:
        if light := self._light():
            light.pass_ends(name)
            with self._own_work(), profiler_suspended(is_traced=False):
                light.collect(keeps_graph=keeps_graph)

    def gradients_are_complete(self, roots: Sequence[Any], returned: list[tuple[Any, Any]]) -> None:
        if not self.is_over:
            with self._own_work():
                self._inspector.after_pass(self._loop, roots, returned)

    def followed_module_begins(self) -> None:
        """Restart when gradients come on in an inference loop, in time to trace training's first forward pass."""
        with self._lock:
            if not self.is_over and self._loop.has_left_inference and self._loop.is_outranked_by("backward"):
                self._restart()

    def any_module_begins(self) -> None:
        with self._lock:
            if self._loop.warmup.tracer is None:
                self._loop.warmup.resume()

    def fetching(self, active: bool) -> None:
        if tracer := self._this_threads_tracer():
            tracer.muted = active

    def other_profiler(self, active: bool) -> None:
        self._other_profiler_is_on, self._saw_other_profiler = active, True
        if active:
            self._loop.stop_recording_this_thread()

    def thread_starts(self) -> None:
        """Suspend the warm-up. The new thread may be the one that trains, and it cannot stop this thread's profiler."""
        with self._lock:
            self._loop.threads.thread_starts()
            tracer = self._loop.warmup.tracer
            if tracer and not tracer.in_module and not self._hooks.nested:
                self._loop.warmup.suspend()

    def thread_ends(self) -> None:
        with self._lock:
            if not self._training_thread.is_this_thread:
                self._loop.threads.worker_ends()
            self._loop.stop_recording_this_thread()
            self._training_thread.thread_ends()

    def forking(self) -> None:
        """A child cannot stop a profiler of memory that it inherits, which would keep each of its allocations."""
        with self._guard:
            tracer = self._this_threads_tracer() if self._is_embedded else None
            if tracer and tracer.window.detailed and not tracer.window.light and not is_for_a_short_epoch():
                with self._lock:
                    self._loop.stop_recording_this_thread()

    def _handle_signal(self, kind: SignalKind, key: Hashable, graph: weakref.ref[object] | None) -> None:
        if kind == "step":
            self._inspector.step_ended()
        elif kind == "optimizer":
            with self._own_work():
                self._inspector.optimizer_stepped(self._loop)
        self._deadlines.note_signal(is_weaker=self._loop.ignores(kind))
        if (self._loop.ignores(kind) and kind != "replay") or self._hooks.nested:
            return
        if capturing_cuda_graph():
            if kind == "optimizer":
                self._loop.note_graphed_optimizer()
            return
        with self._lock:
            if self._closed or not (kind == "step" or self._training_thread.is_this_thread):
                return
            if self._loop.gives_way_to_replays(kind, key):
                self._restart()
            if self._loop.ignores(kind):
                return
            signal = Signal(kind, key, sequence_number(), graph)
            if self._loop.is_lost or self._loop.is_outranked_by(kind):
                self._restart()
            # A variable that held the schedule would keep its recordings alive when the session ends.
            if (pattern := self._loop.pattern) is None:
                if kind in ("optimizer", "step") and not self._loop.steps_so_far:
                    with self._own_work():
                        self._exhaustion.note_lengths(is_traced=self._loop.is_recording)
                if found := self._loop.find_step(signal, can_record=not self._other_profiler_is_on):
                    self._begin_measuring(found)
            elif self._loop.schedule and pattern.ends_step(signal) and not self._other_profiler_is_on:
                if not self._loop.schedule.done:
                    self._loop.schedule.step_ended(signal.sequence)
                if self._loop.schedule.done:
                    self._schedule_is_done(pattern)

    def _begin_measuring(self, pattern: StepPattern) -> None:
        self._loop.warmup.finish()
        self._loop.warmup.spill_large_windows(self._out.parent)
        self._inspector.step_ended()
        self._exhaustion.note_lengths(is_traced=False)
        schedule = self._loop.plan(pattern, Tracers(self._make_detail_tracer, self._follow_workers), self._meter)
        self._configure(schedule, pattern)
        schedule.advance()

    def _configure(self, schedule: Schedule, pattern: StepPattern) -> None:
        """Choose the schedule's optional stages before it begins."""
        schedule.loaders = self._hooks.loaders
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            # The ranks cannot agree on further steps here.
            schedule.retake_s = 0

    def _look(self, passed_s: float) -> None:
        """This runs on the watchdog's thread. The lock is held while the capture works or waits."""
        if not self._lock.acquire(blocking=False):
            self._deadlines.note_signal(is_weaker=False)
            return
        try:
            if not self.is_over:
                self._check_deadlines(passed_s)
        finally:
            self._lock.release()

    def _check_deadlines(self, passed_s: float) -> None:
        self._deadlines.pass_time(passed_s, self._loop.thread)
        if self._deadlines.should_pause(self._loop) and self._loop.thread == threading.main_thread().ident:
            self._pause.request()

    def _pause_if_due(self, interrupted: FrameType | None) -> None:
        """Switch the profiler off in the middle of a step. The watchdog asks again if this is no time for that."""
        if self.is_over or self._hooks.nested or is_in_own_work(interrupted) or capturing_cuda_graph():
            return
        with self._lock:
            if self._deadlines.should_pause(self._loop):
                self._pause_recording()

    def _pause_recording(self) -> None:
        self._loop.warmup.cut_off()
        self._loop.stop_recording_this_thread()

    def _this_threads_tracer(self) -> Tracer | None:
        tracer = self._loop.tracer
        return tracer if tracer and tracer.window.thread == threading.get_ident() else None

    def _light(self) -> LightRecorder | None:
        tracer = self._this_threads_tracer()
        return tracer.window.light if tracer else None

    def _own_work(self) -> contextlib.AbstractContextManager[None]:
        tracer = self._this_threads_tracer()
        return tracer.own_work() if tracer and tracer.window.light else contextlib.nullcontext()

    def _schedule_is_done(self, pattern: StepPattern) -> None:
        self.close("The loop ended")

    def _new_warmup(self) -> Warmup:
        return Warmup(
            self._begin_warmup_window,
            self._module_returned,
            self._hooks.modules,
            step_begins_at_once=self._is_embedded,
            may_lighten=self._options.recording == "auto",
        )

    def _restart(self) -> None:
        """Look for a step afresh, because the loop so far was not the training loop, or is over."""
        self._earlier_result = self._finish_loop("The loop that was measured ended") or self._earlier_result
        self._hooks.modules.follow([])
        self._loop = self._loop.successor(self._new_warmup())
        self._loop.warmup.resume()

    def _finish_loop(self, ending: str) -> CaptureResult | None:
        return self._loop.finish(ending)

    def _final_result(self, ending: str) -> CaptureResult | None:
        return self._finish_loop(ending) or self._earlier_result

    def _write(self, ending: str, failed: bool) -> None:
        result = self._final_result(ending) or (CaptureResult(None, None, None) if self._exhaustion.found else None)
        if result is None:
            self.problem = explain_no_result(ending, saw_other_profiler=self._saw_other_profiler)
            return
        result.script_failed, result.stalled = failed, ending.startswith(NO_STEP)
        self._inspector.add_to(result)
        aliases, observed = self._hooks.ranges.aliases, self._observers.result()
        observed.memory.exhaustion, observed.memory.resident_bytes = self._exhaustion.found, result.resident_bytes
        result.warnings += self._observers.warnings + self._checkpointing.warnings()
        try:
            write_run_file(
                self._out,
                result,
                observed,
                self._subject,
                self._labels,
                self._files,
                aliases,
                compress=self._compresses,
            )
            self.written, self.problem = self._out, None
        except OSError as error:
            self.problem = f"Could not write {self._out}: {error.strerror or error}."

    def _make_tracer(self, window: ProfilerWindow) -> Tracer:
        self._exhaustion.node_lines.follow(window)
        return LineTracer(window, self._labels, self._files, self._guard)

    def _make_detail_tracer(self, window: ProfilerWindow) -> Tracer:
        tracer = self._make_tracer(window)
        self._observers.attach(tracer)
        return tracer

    def _follow_workers(self, main: Tracer) -> WorkerThreads:
        return WorkerThreads(main, lambda sink: LineTracer(sink, self._labels, self._files, self._guard), self._guard)

    def _begin_warmup_window(self) -> Tracer | None:
        if self.is_over or self._other_profiler_is_on or self._hooks.nested or not self._training_thread.is_this_thread:
            return None
        # Shapes are not recorded: their many small allocations fragment the heap, which slows the profiled steps.
        window = ProfilerWindow(self._hooks.ranges)
        tracer = self._make_tracer(window)
        tracer.on_module_call = self._module_called
        if self._options.recording == "light" or may_have_accelerator():
            window.lighten(tracer.mark_now)
        window.start()
        return tracer

    def _module_called(self, module: torch.nn.Module, frame: FrameType) -> None:
        self._checkpointing.module_called(module)
        self._inspector.module_called(module, frame)

    def _module_returned(self, module: torch.nn.Module, graph: weakref.ref[object] | None) -> None:
        self._hooks.look_for_transforms()
        self._observers.module_returned(graph)
        self.signal("module", id(module), graph)

    def _report_failure(self, error: Exception) -> None:
        if self.written is None:
            is_refusal = isinstance(error, InputError)
            self.problem = str(error) if is_refusal else f"The capture failed with {type(error).__name__}: {error}"

    def _drop_recordings(self) -> None:
        self._loop.discard()
        self._observers.discard()
        self._earlier_result, self._loop = None, self._loop.successor(self._new_warmup())
        heap.reclaim()

    def _detach(self) -> None:
        if not self._closed:
            self._closed, Session.running = True, None
            self._watchdog.stop()
            allocator.restore()
            self._hooks.uninstall()


def _detach_in_forked_child() -> None:
    """A loader's worker inherits the tracer and the profiler, which would slow it for the rest of its life."""
    session = Session.running
    if session is not None:
        # Another thread may have held the lock at the fork.
        session._lock = threading.RLock()
        session._detach()
        session._loop.warmup.abandon()
        close_this_threads_slot()
        enable_recording(False)


def _before_fork() -> None:
    if session := Session.running:
        session.forking()


os.register_at_fork(before=_before_fork, after_in_child=_detach_in_forked_child)
