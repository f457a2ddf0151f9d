"""The watch of one process. It needs only the standard library and torch, and never raises into the program."""

from __future__ import annotations

import _thread
import os
import signal
import socket
import threading
import time
import traceback
from typing import ClassVar, Protocol

from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.signal_handlers import handlers_deferred
from backspan.capture.hooks.torch_internals import never_compiled, profiler_state
from backspan.capture.lines.user_code import UserFiles
from backspan.capture.output import source_root
from backspan.capture.provenance import Subject, find_checkout
from backspan.capture.script_errors import ending_of
from backspan.capture.session import Session
from backspan.capture.watching.recorder import StepRecorder
from backspan.capture.watching.stacks import StackReader
from backspan.capture.watching.variables import VariableProbe
from backspan.model.watch import (
    REPORT_INTERVAL_S,
    CaptureRequest,
    CodePlace,
    Ending,
    RankReport,
    RankStatus,
    WatchFinding,
)
from backspan.trends.tracker import Tracker
from backspan.uploader.notices import describe_error, harmless, warn
from backspan.watching.captures import Captures
from backspan.watching.identity import Identity

# Stacks are sampled ever less often, since a longer job has enough samples anyway.
_LEAST_SAMPLE_INTERVAL_S, _MOST_SAMPLE_INTERVAL_S, _SAMPLES_A_JOB = 0.025, 0.1, 200
_REQUEST_INTERVAL_S = 0.5
_DIAGNOSIS_INTERVAL_S = 5.0


class Outlet(Protocol):
    """Takes a rank's reports and brings requests. Neither call may wait for the network."""

    def publish(self, report: RankReport) -> None: ...
    def latest_request(self, key: str) -> CaptureRequest | None: ...


class Watch:
    running: ClassVar[list[Watch]] = []

    def __init__(
        self, subject: Subject, files: UserFiles, identity: Identity, captures: Captures, outlet: Outlet
    ) -> None:
        self.guard = FailureGuard(self._report_failure)
        self.captures = captures
        # Whether hooks end the steps, and not the program's calls of `step`.
        self.finds_steps = False
        self._subject, self._files, self._identity, self._outlet = subject, files, identity, outlet
        self._reader = StackReader(files, source_root(subject.home, find_checkout(subject.home)))
        self._recorder, self._tracker = StepRecorder(self._reader), Tracker()
        self._probe = VariableProbe(files, self._reader)
        self._is_over = False
        self._began_s = time.monotonic()
        self._sequence = 0
        self._ending: Ending = "ended"
        self._error_stack: list[CodePlace] = []
        self._diagnosis: tuple[list[WatchFinding], list[str]] = [], []
        self._diagnosed_s = self._requests_due_s = self._report_due_s = 0.0
        # The background thread holds this while it works. Training takes it only to start afresh and to close.
        self._working = threading.Lock()

    @classmethod
    def give_way(cls) -> None:
        """End any capture of `backspan watch`, since the script is about to profile itself."""
        for watch in cls.running:
            if watch.finds_steps:
                watch.captures.sampler.close("The script's own profile began")

    @never_compiled
    def start(self, *, reports_at_once: bool = True) -> None:
        Watch.running.append(self)
        if reports_at_once:
            self._identity.look_up_if_launched()
        # The script cannot see or join a thread that `_thread` starts.
        _thread.start_new_thread(self._run, ())
        if self.captures.due_step == 0:
            self.captures.advance(0)

    @never_compiled
    def step(self) -> None:
        if self._is_over:
            return
        try:
            recorder = self._recorder
            recorder.step_ended(time.perf_counter())
            steps = recorder.steps
            if recorder.is_timed and steps < self.captures.due_step and steps < self._probe.next_step:
                recorder.is_timed = Session.running is None and not profiler_state._is_profiler_enabled
            else:
                with handlers_deferred():
                    self._between_steps(steps)
        except Exception as error:
            if not self.guard.absorb(error):
                raise
        if self.guard.failure:
            self._is_over = True
            self.captures.sampler.close("The watch failed")

    def steps_found(self, ends_s: list[float], forgets_earlier: bool) -> None:
        """Count the steps that ended while it was not yet known what a step is. The last has just ended."""
        if self._is_over or not ends_s:
            return
        if forgets_earlier:
            self.captures.sampler.close("Training began")
            with self._working:
                self._recorder.close()
                self._recorder, self._tracker = StepRecorder(self._reader), Tracker()
                self._probe = VariableProbe(self._files, self._reader)
                self.captures.start_afresh()
        self._recorder.is_timed = False
        for end_s in ends_s[:-1]:
            self._recorder.step_ended(end_s)
        self.step()

    def note_error(self, error: BaseException) -> None:
        """Take the exception that ends the program."""
        self._ending = ending_of(error)
        with harmless("The script's error could not be noted."):
            self._error_stack = self._reader.whole(traceback.walk_tb(error.__traceback__))

    @never_compiled
    def close(self, why: str) -> RankReport | None:
        """Stop, and return the last report. `why` begins the warning of a capture that is cut short."""
        if self not in Watch.running:
            return None
        Watch.running.remove(self)
        with harmless("The watch's ranks could not be joined."):
            self._identity.settle(4, has_steps=self._recorder.steps > 0)
        self.captures.sampler.close(why, failed=self._ending == "failed")
        with self._working, harmless("The watch's last report was lost."):
            self._is_over = True
            self._recorder.close()
            self._tracker.add(self._recorder.take())
            self._diagnosis = self._tracker.diagnose(self._probe.growths)
            return self._report(self._ending)
        return None

    def _between_steps(self, steps: int) -> None:
        """Do the watch's own work, and leave its time out of the next step."""
        recorder, sampler = self._recorder, self.captures.sampler
        recorder.is_timed, was_capturing = False, sampler.is_running
        self._identity.look_up()
        if steps >= self.captures.due_step:
            self.captures.advance(steps)
        if steps >= self._probe.next_step and not sampler.is_running:
            with harmless("The program's variables could not be searched for leaks."):
                self._probe.look(steps)
        recorder.step_began_s = time.perf_counter()
        # The step after a capture has to fetch the memory again that the capture gave back.
        recorder.is_timed = not was_capturing and Session.running is None and not profiler_state._is_profiler_enabled

    def _run(self) -> None:
        # A signal that this thread took would not interrupt the main thread's system call.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._is_over:
            sampled_s = self._tracker.whole.total_us / 1e6
            time.sleep(min(max(sampled_s / _SAMPLES_A_JOB, _LEAST_SAMPLE_INTERVAL_S), _MOST_SAMPLE_INTERVAL_S))
            with self._working:
                try:
                    if not self._is_over:
                        self._recorder.sample()
                        self._do_what_is_due(time.monotonic())
                except Exception as error:
                    self.guard.absorb(error)

    def _do_what_is_due(self, now_s: float) -> None:
        if now_s >= self._requests_due_s:
            self._requests_due_s = now_s + _REQUEST_INTERVAL_S
            if (key := self._identity.key) and (request := self._outlet.latest_request(key)):
                self.captures.accept(request)
        if now_s >= self._report_due_s:
            self._report_due_s = now_s + REPORT_INTERVAL_S
            self._tracker.add(self._recorder.take())
            if self._identity.key:
                self._publish(now_s)
            else:
                self._report_due_s = now_s + _REQUEST_INTERVAL_S

    def _publish(self, now_s: float) -> None:
        if now_s - self._diagnosed_s >= _DIAGNOSIS_INTERVAL_S:
            self._diagnosed_s, self._diagnosis = now_s, self._tracker.diagnose(self._probe.growths)
        report = self._report(None)
        if report.status.wants and report.world_size == 1:
            self.captures.take_alone(report.status.wants)
            report.status.wants = None
        with harmless("The watch could not report."):
            self._outlet.publish(report)

    def _report(self, ending: Ending | None) -> RankReport:
        key, recorder, tracker = self._identity.key, self._recorder, self._tracker
        assert key is not None
        self._sequence += 1
        findings, warnings = self._diagnosis
        if failure := self.guard.failure:
            warnings = [*warnings, f"Watching stopped at step {recorder.steps:,}. {describe_error(failure)}"]
        slowdowns = list(tracker.detector.slowdowns)
        status = RankStatus(
            self._identity.rank_info.rank,
            socket.gethostname(),
            os.getpid(),
            tracker.whole.range,
            tracker.recent_us,
            time.monotonic() - self._began_s,
            time.perf_counter() - recorder.step_began_s,
            tracker.whole.max_us / 1e6,
            self._error_stack if ending else recorder.stack(),
            *recorder.memory,
            tracker.own_time(),
            tracker.own_lines(),
            findings,
            warnings,
            slowdowns,
            self.captures.notes,
            None if ending else self.captures.wanted(slowdowns[-1] if slowdowns else None),
            self.captures.answered,
            ending,
        )
        name, command, world_size = self._identity.name, self._subject.command, self._identity.rank_info.world_size
        return RankReport(key, name, command, world_size, self._sequence, status, tracker.history())

    def _report_failure(self, error: Exception) -> None:
        warn("watch", f"Watching has stopped, and training goes on. {describe_error(error)}")
        # A running capture is ended at the next step.
        self._is_over = not self.captures.sampler.is_running


def _leave_in_forked_child() -> None:
    for watch in Watch.running:
        watch._is_over = True
        watch._recorder.close()
    Watch.running.clear()


os.register_at_fork(after_in_child=_leave_in_forked_child)
