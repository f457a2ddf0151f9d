"""The capture of a launched script, which may be one of several ranks and may run a torch profiler of its own."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Protocol

from backspan.capture.hooks.script_profiler import ScriptProfiler
from backspan.capture.hooks.torch_internals import never_compiled
from backspan.capture.memory.rescue import Rescue
from backspan.capture.options import SIGNAL_NAMES, Options, SignalKind
from backspan.capture.output import write_run_file
from backspan.capture.processes.barrier import RankBarrier
from backspan.capture.processes.turns import TurnTaker
from backspan.capture.progress import Progress
from backspan.capture.provenance import Subject
from backspan.capture.request import RESCUE_FILE
from backspan.capture.session import Session
from backspan.capture.steps.discovery import StepPattern
from backspan.capture.steps.function_timing import PassTimer
from backspan.capture.steps.load import LoadMeter
from backspan.capture.steps.schedule import Schedule
from backspan.capture.steps.selection import NO_STEP, CaptureResult, with_script_traces
from backspan.capture.stopping.step_notifier import StepNotifier
from backspan.errors import InputError
from backspan.model.observed.all import Observed
from backspan.model.observed.memory import Exhaustion

# A loop with no backward pass may be an evaluation before training, so the script gets this long to start training.
_WAIT_FOR_TRAINING_S = 10.0
_OUT_OF_STEP = (
    "The ranks did not go through the stages in step, so this rank's steps may not be those of the others, and "
    "its waits for them may include their profilers' overhead."
)


class ScriptController(Protocol):
    """The runner that started the script."""

    def report_progress(self, progress: str) -> None: ...
    def steps_found(self) -> None: ...
    def may_be_stopped(self) -> bool: ...
    def stop_begins(self) -> None: ...
    def stop_script(self) -> None: ...


class ScriptSession(Session):
    """Reports its progress, and stops the script once it has enough steps or has failed."""

    _is_embedded = False
    # The launcher compresses the run file when it adds the files that the script wrote.
    _compresses = False

    def __init__(
        self,
        options: Options,
        subject: Subject,
        out: Path,
        controller: ScriptController,
        scratch: Path,
        turns: TurnTaker | None = None,
        barrier: RankBarrier | None = None,
    ) -> None:
        super().__init__(options, subject, out)
        # A function workload sets this. It is called once the unprofiled steps are done.
        self.time_passes: PassTimer | None = None
        self._controller = controller
        self._turns = turns
        self._barrier = barrier
        self._notifier: StepNotifier | None = None
        self._script_profiler = ScriptProfiler(self._guard.proxy(self), self._hooks.ranges, scratch)
        self._awaits_script_profiler = False
        # The capture restarts when the script's profiler finishes its schedule, and again when it stops.
        self._results: deque[CaptureResult] = deque(maxlen=3)
        self._scratch = scratch
        self._progress = Progress("starting")
        # A rank's siblings are a part of the program.
        self._meter = LoadMeter(os.getppid() if barrier else os.getpid(), companions=int(turns is not None))
        self._is_giving_up = False
        self._training_deadline_s: float | None = None
        # The thread that closed the capture at a step's end, until it has stopped the script.
        self._stopping_thread: int | None = None
        self._stopped_for_failure = False
        self._rescue = Rescue(self._exhaustion, self._write_rescue, self._guard)

    def start(self) -> None:
        super().start()
        with self._guard:
            self._script_profiler.install(self._hooks.patches)
        self._stop_if_due()

    def notify_of_steps(self, on_step: Callable[[], None]) -> None:
        """Once the capture has closed, go on calling `on_step` whenever a step ends."""
        if self._notifier:
            self._notifier.on_step = on_step
        elif pattern := self._loop.pattern:
            modules = self._loop.signalling_modules()
            self._notifier = StepNotifier(pattern.kind, modules, self._files, self._guard, on_step)

    @never_compiled
    def signal(self, kind: SignalKind, key: Hashable, graph: weakref.ref[object] | None = None) -> None:
        if self._notifier and kind == "step":
            self._notifier.signal(kind, key)
        super().signal(kind, key, graph)
        self._stop_if_due()

    def other_profiler(self, active: bool) -> None:
        if active and self._script_profiler.has_schedule:
            # Taking the fingerprint would lengthen a step that the script records.
            self._inspector.stop_fingerprint()
        super().other_profiler(active or (self._script_profiler.is_pending and self._other_profiler_is_on))
        if self._barrier:
            self._barrier.abort()

    def script_profiler_stepped(self) -> None:
        self.signal("step", None)

    def script_schedule_ended(self) -> None:
        """Take what is still missing, the unprofiled step time and the lines, from the steps that follow."""
        with self._lock:
            if self.is_over:
                return
            self._other_profiler_is_on = False
            if self._awaits_script_profiler and self._loop.pattern:
                self._schedule_is_done(self._loop.pattern)
            else:
                self._restart()
        self._stop_if_due()

    def _check_deadlines(self, passed_s: float) -> None:
        super()._check_deadlines(passed_s)
        self._show(self._current_progress())
        self._rescue.look(self._loop, self._meter, lambda: self.is_over or self._hooks.nested)
        if self._deadlines.should_stop(self._loop) and not self._is_giving_up and self._controller.may_be_stopped():
            self._is_giving_up = True
            threading.Thread(target=self._give_up, daemon=True).start()

    def _write_rescue(self, found: Exhaustion) -> None:
        result, observed = CaptureResult(None, None, None, script_failed=True), Observed()
        observed.memory.exhaustion, out = found, self._scratch / RESCUE_FILE
        with contextlib.suppress(OSError):
            write_run_file(out, result, observed, self._subject, self._labels, self._files, {}, compress=False)

    def _give_up(self) -> None:
        """Stop a script whose steps have ceased. Its own thread may never come back to the capture."""
        self._controller.stop_begins()
        self.close(f"{NO_STEP} {self._deadlines.stepless_s:.0f} s,")
        self._stop_script()

    def _pause_recording(self) -> None:
        super()._pause_recording()
        if self._barrier and self._loop.schedule:
            self._barrier.abort()

    def _current_progress(self) -> Progress:
        if self._loop.schedule:
            return self._loop.schedule.progress()
        steps = self._loop.steps_so_far
        return Progress("warm-up", steps + 1) if steps else self._progress

    def _show(self, progress: Progress) -> None:
        if progress != self._progress:
            self._progress = progress
            progress.write(self._scratch)

    def _begin_measuring(self, pattern: StepPattern) -> None:
        if not self._turns:
            self._controller.report_progress(f"found the step (by {SIGNAL_NAMES[pattern.kind]}); measuring")
        self._training_deadline_s = None
        super()._begin_measuring(pattern)

    def _configure(self, schedule: Schedule, pattern: StepPattern) -> None:
        if missing := self._checkpointing.unmatched:
            raise InputError(
                f"--checkpoint {missing[0]} names no module that was called. `--by module` lists their names. "
                f"For the members of a list, write {missing[0]}.*"
            )
        self._controller.steps_found()
        self._show(Progress("warm-up", len(schedule.sequences) + 1))
        schedule.time_passes, schedule.turns = self.time_passes, self._turns
        schedule.loaders = None if self._turns else self._hooks.loaders
        schedule.profiles = not self._script_profiler.has_scheduled_recording
        # A loop with no backward pass may be an evaluation that only one rank runs.
        schedule.barrier = self._barrier if pattern.kind not in ("loader", "module") else None

    def _schedule_is_done(self, pattern: StepPattern) -> None:
        if self._script_profiler.is_pending:
            if not self._awaits_script_profiler:
                self._awaits_script_profiler = True
                self._controller.report_progress("waiting for the script's own profiler to finish its schedule")
        elif not self._waits_for_training(pattern):
            self._controller.stop_begins()
            super()._schedule_is_done(pattern)
            self._stopping_thread = threading.get_ident()

    def _waits_for_training(self, pattern: StepPattern) -> bool:
        """Return whether to let the script run on, in case the measured loop was not its training loop."""
        may_be_early = pattern.kind in ("loader", "module") or (
            pattern.kind == "backward" and self._hooks.optimizers.keys()
        )
        if not may_be_early or self._options.step_on is not None:
            return False
        if self._training_deadline_s is None:
            self._training_deadline_s = time.monotonic() + _WAIT_FOR_TRAINING_S
            self._controller.report_progress(
                f"waiting up to {_WAIT_FOR_TRAINING_S:.0f} s in case training is still to come (--step-on skips this)"
            )
        return time.monotonic() < self._training_deadline_s

    def _stop_if_due(self) -> None:
        """Call this without the lock. The stop may never return, and a thread that is saving may need the lock."""
        with self._guard:
            if self._stopping_thread == threading.get_ident():
                self._stop_script()
        if self.failure is not None and not (self._stopped_for_failure or self._hooks.nested):
            self.close(None)
            self._stop_script()

    def _stop_script(self) -> None:
        self._stopping_thread, self._stopped_for_failure = None, self.failure is not None
        self._controller.stop_script()

    def _report_failure(self, error: Exception) -> None:
        super()._report_failure(error)
        if not isinstance(error, InputError):
            self._controller.report_progress("".join(traceback.format_exception(error)).rstrip())

    def _finish_loop(self, ending: str) -> CaptureResult | None:
        if result := super()._finish_loop(ending):
            self._results.appendleft(result)
        return result

    def _final_result(self, ending: str) -> CaptureResult | None:
        if self._barrier:
            self._barrier.announce_writing()
        latest, profiler = super()._final_result(ending), self._script_profiler
        result = with_script_traces(list(self._results), profiler.traces, is_scheduled=profiler.has_schedule) or latest
        if result is None:
            return None
        if not result.script_traces and self._barrier and self._barrier.is_broken:
            result.warnings.append(_OUT_OF_STEP)
        if not self._turns:
            self._controller.report_progress("writing the run file")
        self._show(Progress("writing"))
        return result
