"""Runs a script under capture: starts the session when torch is imported, stops the script, and records the outcome."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import random
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from backspan.capture import targets
from backspan.capture.hooks import threads
from backspan.capture.hooks.import_hook import when_imported
from backspan.capture.hooks.native_signals import handlers_off
from backspan.capture.options import Target
from backspan.capture.processes.barrier import RankBarrier
from backspan.capture.processes.turns import TurnTaker
from backspan.capture.provenance import Subject
from backspan.capture.request import Ending, Outcome, Request
from backspan.capture.script_errors import is_interrupt, outcome_of_error, outcome_of_exit
from backspan.capture.stopping import exits
from backspan.capture.stopping.file_hooks import FileHooks, hide_from_compiler
from backspan.capture.stopping.journal import Journal
from backspan.capture.stopping.saves import note_lasting_files
from backspan.capture.stopping.unwinding import Unwinder
from backspan.errors import InputError

if TYPE_CHECKING:
    from backspan.capture.script_session import ScriptSession
    from backspan.capture.steps.function_timing import PassTimer


class ProcessRunner:
    """The part that the main process and a rank have in common. It is the session's `ScriptController`."""

    def __init__(self, folder: Path, request: Request, journal: Journal) -> None:
        self._folder = folder
        self._request = request
        self._pid = os.getpid()
        self._journal = journal
        self._unwinder = Unwinder(journal) if request.options.run_exit_handlers else None
        self._session: ScriptSession | None = None
        self._barrier: RankBarrier | None = None
        self._stopped = False
        self._thread_error: BaseException | None = None
        self._gate = FileHooks.install(journal, request.roots)
        self._hold = contextlib.ExitStack()

    def _run_program(self, program: Callable[[], None]) -> Outcome:
        """Run the program, wait for its threads as Python would, and record how it ended."""
        interrupted = False
        outcome = Outcome("done")
        try:
            program()
        except InputError as error:
            outcome = Outcome("refused", str(error))
        except SystemExit as error:
            if os.getpid() != self._pid:
                raise
            outcome = outcome_of_exit(error)
            if outcome.status == "failed":
                self._note_error(error)
        except BaseException as error:
            interrupted = is_interrupt(error)
            if not interrupted:
                self._note_error(error)
            outcome = outcome if interrupted else outcome_of_error(error)
            if not self._is_over:
                print(outcome.traceback, end="", file=sys.stderr, flush=True)
        if os.getpid() != self._pid:
            return outcome
        if self._unwinder:
            self._unwinder.main_thread_left()
        if outcome.status == "done" and not (interrupted or self._stopped):
            interrupted = not threads.wait_for_others()
            if self._thread_error:
                self._note_error(self._thread_error)
                outcome = outcome_of_error(self._thread_error)
        if self._stopped:
            self._leave_stopped()
            return outcome
        if outcome.status == "refused" and not self._unwinder:
            self._stop(outcome)
        ending: Ending = "failed" if outcome.status == "failed" else "was interrupted" if interrupted else "ended"
        self._record_outcome(outcome, ending)
        if ending != "ended":
            exits.wait_for_workers_or_exit(self._journal, self._status(outcome))
        return outcome

    def _leave_stopped(self) -> None:
        """Finish on the main thread, once it has left a script that the capture stopped."""
        if self._unwinder is None:
            exits.park()
        exits.wait_for_workers_or_exit(self._journal, 0, self._unwinder.awaited())

    @property
    def _is_over(self) -> bool:
        """Whether an error now would only follow from an earlier ending, and is not worth showing."""
        return False

    def _status(self, outcome: Outcome) -> int:
        """Return the exit status of this process."""
        return 0

    def _run_target(self, target: Target) -> None:
        if importlib.util.find_spec("torch") is None:
            raise InputError(f"PyTorch is not installed in {sys.executable}. Install it with: pip install torch")
        request = self._request
        subject = Subject(target.default_name, request.target.command, targets.prepare(target), request.seed)

        def start(torch: ModuleType) -> None:
            self._seed_torch(torch)
            self._start_capture_or_stop(subject)

        self._seed_python()
        # Torch is left for the script to import: it may first set variables such as CUDA_VISIBLE_DEVICES.
        when_imported("torch", start)
        threads.observe(on_error=self._note_thread_error)
        targets.run(target, self._end_step, self._set_pass_timer)

    def _seed_python(self) -> None:
        if (seed := self._request.seed) is not None:
            random.seed(seed)
            when_imported("numpy", lambda numpy: numpy.random.seed(seed))

    def _seed_torch(self, torch: ModuleType) -> None:
        if self._request.seed is not None and os.getpid() == self._pid:
            torch.manual_seed(self._request.seed)

    def _start_capture_or_stop(self, subject: Subject) -> None:
        """Stop the script if the capture is refused. Raising into it would run its handlers."""
        try:
            self._start_capture(subject)
        except InputError as error:
            self._stop(Outcome("refused", str(error)))

    def _start_capture(self, subject: Subject) -> None:
        if os.getpid() != self._pid:
            return
        from backspan.capture.script_session import ScriptSession

        hide_from_compiler()
        request = self._request
        options = replace(request.options, step_on="step") if request.target.kind == "function" else request.options
        turns = TurnTaker(*request.baton) if request.baton else None
        self._session = ScriptSession(options, subject, Path(request.out), self, self._folder, turns, self._barrier)
        self._session.start()

    def _end_step(self) -> None:
        assert self._session is not None
        self._session.signal("step", None)

    def _set_pass_timer(self, time_passes: PassTimer) -> None:
        assert self._session is not None
        self._session.time_passes = time_passes

    def _note_error(self, error: BaseException) -> None:
        if self._session and os.getpid() == self._pid:
            self._session.note_error(error)

    def _note_thread_error(self, error: BaseException) -> None:
        self._thread_error = self._thread_error or error

    def _record_outcome(self, outcome: Outcome, ending: Ending) -> None:
        self._stopped = ending == "was stopped"
        problem: str | None = "The script never imported torch, so there is nothing to profile."
        if self._session:
            self._session.close(f"The script {ending}", failed=ending == "failed")
            problem = self._session.problem
        if problem and outcome.status == "done":
            outcome = Outcome("refused", problem)
        replace(outcome, wrote_run=problem is None, ending=ending).write(self._folder)

    def report_progress(self, progress: str) -> None:
        # This bypasses sys.stderr, which the script may have redirected or closed.
        with contextlib.suppress(OSError):
            os.write(2, f"backspan: {progress}\n".encode())

    def steps_found(self) -> None:
        note_lasting_files(self._journal, self._pid)

    def may_be_stopped(self) -> bool:
        """Return whether the script can be stopped between steps now. Ranks have deadlines of their own."""
        return not (self._stopped or self._has_ranks or self._gate.has_recent_save)

    @property
    def _has_ranks(self) -> bool:
        return False

    def stop_begins(self) -> None:
        """Keep timers, watchdogs and signal handlers from saving while the run file is written."""
        if self._unwinder is None:
            # A handler runs on this thread, which the gate lets through, so handlers go off before the stop shows.
            self._hold.enter_context(handlers_off(signal.valid_signals() - {signal.SIGINT}))
            self._gate.put_this_thread_in_front()
            self._journal.announce_stop()
            self._hold.callback(self._journal.withdraw_stop)

    def stop_script(self) -> None:
        self._stop(Outcome("done"))

    def _stop(self, outcome: Outcome) -> None:
        self.stop_begins()
        try:
            self._record_outcome(outcome, "was stopped")
        except OSError as error:
            # The script must still be ended: on a full disk, its handlers could destroy a checkpoint.
            self.report_progress(f"could not record the result: {error}")
        self._end_script()

    def _end_script(self) -> None:
        if self._unwinder is None:
            exits.halt_self(self._folder)
        if self._session:
            self._session.notify_of_steps(self._unwinder.step_ended)
        self._unwinder.begin()
