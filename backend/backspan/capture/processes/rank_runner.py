"""Runs one rank of a request: the script that torchrun started, or the function that mp.spawn was given."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from backspan.capture import targets
from backspan.capture.hooks import threads
from backspan.capture.hooks.process_group import when_group_is_joined
from backspan.capture.options import Target
from backspan.capture.processes.barrier import RankBarrier
from backspan.capture.processes.polling import wait_until
from backspan.capture.processes.rank_results import NUMBER, RUN_FILE
from backspan.capture.provenance import Subject
from backspan.capture.request import Ending, Outcome, Request
from backspan.capture.runner import ProcessRunner
from backspan.capture.stopping import exits
from backspan.capture.stopping.journal import Journal
from backspan.capture.stopping.saves import note_lasting_files
from backspan.errors import InputError

# A rank that has not ended a step this long after the others have stopped is waiting for them in a collective.
_STEP_S = 2.0


class RankRunner(ProcessRunner):
    def __init__(self, launcher: Path, own: Path) -> None:
        request = Request.read(launcher)
        # One seed for all would give every rank the same batches and dropout.
        seed = None if request.seed is None else (request.seed + int(own.name)) % 2**32
        super().__init__(own, replace(request, seed=seed, out=str(own / RUN_FILE)), Journal(launcher))
        self._barrier: RankBarrier = RankBarrier(own)

    def run_script(self, words: list[str]) -> None:
        is_module = words[0] == "-m"
        target = Target("module" if is_module else "script", words[is_module], args=words[is_module + 1 :])
        self._exit_as(self._run_program(lambda: self._run_target(target)))

    def run_function(self, function: Callable[[], object]) -> None:
        """Run a spawned function. It may be a mere helper, so it is captured only once it joins a process group."""
        import torch

        from backspan.capture.hooks.torch_internals import enable_recording
        from backspan.capture.session import Session

        def start_as_rank(rank: int) -> None:
            if Session.running:
                # The script's own `backspan.profile` came first.
                return
            # Recording is switched off in every forked child, in case that is a loader's worker.
            enable_recording(True)
            self._folder.mkdir()
            (self._folder / NUMBER).write_text(str(rank))
            threads.observe(on_error=self._note_thread_error)
            self._start_capture_or_stop(subject)

        target = self._request.target
        subject = Subject(target.default_name, target.command, targets.home(target), self._request.seed)
        when_group_is_joined(start_as_rank)
        self._seed_python()
        self._seed_torch(torch)
        try:
            function()
        except BaseException as error:
            if not self._folder.exists():
                raise
            raised = error
            self._exit_as(self._run_program(lambda: _raise(raised)))
        if self._folder.exists():
            self._exit_as(self._run_program(lambda: None))

    def _start_capture(self, subject: Subject) -> None:
        if self._request.baton:
            raise InputError("Several ranks cannot take turns.")
        atexit.register(self._leave_process_group)
        super()._start_capture(subject)

    def report_progress(self, progress: str) -> None:
        if self._barrier.is_first:
            super().report_progress(progress)

    def steps_found(self) -> None:
        note_lasting_files(self._journal, os.getppid())

    def stop_script(self) -> None:
        self._record_outcome(Outcome("done"), "was stopped")
        if self._barrier.finishes_together():
            self._end_script()
        # The others need this rank to train on until they are done.
        self._hold.close()
        assert self._session is not None
        self._session.notify_of_steps(lambda: self._end_script() if self._barrier.is_finished else None)
        if self._unwinder is None:
            _thread.start_new_thread(self._park_with_the_others, ())

    def _end_script(self) -> None:
        """Park this rank until it is killed together with its launcher, which would react if it died first."""
        if self._unwinder:
            super()._end_script()
        try:
            exits.prepare_to_halt(self._journal)
            self._barrier.announce_parking()
        finally:
            exits.park()

    def _leave_stopped(self) -> None:
        if self._unwinder is None:
            self._end_script()
        super()._leave_stopped()

    def _record_outcome(self, outcome: Outcome, ending: Ending) -> None:
        """Ignore SIGTERM while writing. When one rank fails, the launcher sends it to the others."""
        with contextlib.ExitStack() as stack:
            if ending != "was stopped" and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_IGN))
            super()._record_outcome(outcome, ending)

    @property
    def _is_over(self) -> bool:
        return self._stopped and self._barrier.is_finished

    def _park_with_the_others(self) -> None:
        wait_until(lambda: self._barrier.is_finished, interval_s=0.05)
        time.sleep(_STEP_S)
        self._end_script()

    def _exit_as(self, outcome: Outcome) -> None:
        """Exit with a status that tells the launcher whether to end the other ranks, which would wait for this one."""
        if os.getpid() == self._pid and not self._is_over:
            sys.exit(self._status(outcome))

    def _status(self, outcome: Outcome) -> int:
        return int(outcome.status == "failed")

    def _leave_process_group(self) -> None:
        """Destroy the group, which a stopped script never gets to do. A backend's threads could abort the exit."""
        distributed = sys.modules.get("torch.distributed")
        if self._stopped and distributed and os.getpid() == self._pid and distributed.is_initialized():
            try:
                distributed.destroy_process_group()
            except RuntimeError as error:
                self.report_progress(f"could not leave the process group: {error}")


def _raise(error: BaseException) -> None:
    raise error
