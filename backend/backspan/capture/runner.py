"""Runs one request in this process: starts the capture with torch, stops the script, records the outcome."""

from __future__ import annotations

import contextlib
import importlib.util
import multiprocessing
import os
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from backspan.capture import targets, threads
from backspan.capture.baton import Baton
from backspan.capture.gathering import gather
from backspan.capture.import_hook import when_imported
from backspan.capture.launches import Launches
from backspan.capture.options import Target
from backspan.capture.provenance import Subject
from backspan.capture.request import Ending, Outcome, Request
from backspan.capture.team import Team
from backspan.errors import InputError

if TYPE_CHECKING:
    from backspan.capture.schedule import TimePasses
    from backspan.capture.session import Session

# How long a stopped script gets for its `finally` blocks and exit handlers.
_UNWIND_S = 3.0
_PLUMBING = (str(Path(__file__).parent), "<frozen runpy>", "<frozen importlib")


class ProcessRunner:
    def __init__(self, folder: Path, request: Request) -> None:
        self._folder = folder
        self._request = request
        self._pid = os.getpid()
        self._session: Session | None = None
        self._team: Team | None = None
        self._stopped = False
        self._thread_error: BaseException | None = None

    def _carry_out(self, program: Callable[[], None]) -> Outcome:
        interrupted = False
        outcome = Outcome("done")
        try:
            program()
        except InputError as error:
            outcome = Outcome("refused", str(error))
        except SystemExit as error:
            if os.getpid() != self._pid:
                raise
            if error.code not in (None, 0):
                reason = f" with status {error.code}." if isinstance(error.code, int) else f": {error.code}"
                outcome = Outcome("failed", f"The script exited{reason}")
        except BaseException as error:
            # torchrun turns the signal into an exception of its own.
            interrupted = isinstance(error, KeyboardInterrupt) or getattr(error, "sigval", None) == signal.SIGINT
            outcome = outcome if interrupted else _failure(error)
            if not self._is_over:
                print(outcome.traceback, end="", file=sys.stderr, flush=True)
        if self._stopped or os.getpid() != self._pid:
            return outcome
        if outcome.status == "done" and not interrupted:
            interrupted = not threads.wait_for_others()
            outcome = _failure(self._thread_error) if self._thread_error else outcome
        ending: Ending = "failed" if outcome.status == "failed" else "was interrupted" if interrupted else "ended"
        self._conclude(outcome, ending)
        if ending != "ended":
            _exit_soon(self._status(outcome))
        return outcome

    @property
    def _is_over(self) -> bool:
        """Whether an error now would only be a consequence, and is not worth showing."""
        return False

    def _status(self, outcome: Outcome) -> int:
        return 0

    def _run_target(self, target: Target) -> None:
        if importlib.util.find_spec("torch") is None:
            raise InputError(f"PyTorch is not installed in {sys.executable}. Install it with: pip install torch")
        request = self._request
        subject = Subject(target.default_name, request.target.command, targets.prepare(target), request.seed)

        def start(torch: ModuleType) -> None:
            self._seed_torch(torch)
            self._start_capture(subject)

        self._seed_python()
        # Torch is left for the script to import: it may first set variables such as CUDA_VISIBLE_DEVICES.
        when_imported("torch", start)
        threads.observe(on_error=self._note_thread_error)
        targets.run(target, self._end_step, self._offer_passes)

    def _seed_python(self) -> None:
        if (seed := self._request.seed) is not None:
            random.seed(seed)
            when_imported("numpy", lambda numpy: numpy.random.seed(seed))

    def _seed_torch(self, torch: ModuleType) -> None:
        if self._request.seed is not None and os.getpid() == self._pid:
            torch.manual_seed(self._request.seed)

    def _start_capture(self, subject: Subject) -> None:
        if os.getpid() != self._pid:
            return
        from backspan.capture.script_session import ScriptSession

        request = self._request
        options = replace(request.options, step_on="step") if request.target.kind == "function" else request.options
        baton = Baton(*request.baton) if request.baton else None
        self._session = ScriptSession(options, subject, Path(request.out), self, self._folder, baton, self._team)
        self._session.start()

    def _end_step(self) -> None:
        assert self._session is not None
        self._session.signal("step", None)

    def _offer_passes(self, time_passes: TimePasses) -> None:
        assert self._session is not None
        self._session.time_passes = time_passes

    def _note_thread_error(self, error: BaseException) -> None:
        self._thread_error = self._thread_error or error

    def _conclude(self, outcome: Outcome, ending: Ending) -> None:
        self._stopped = ending == "was stopped"
        problem: str | None = "The script never imported torch, so there is nothing to profile."
        if self._session:
            self._session.close(f"The script {ending}")
            problem = self._session.problem
        if problem and outcome.status == "done":
            outcome = Outcome("refused", problem)
        replace(outcome, wrote_run=problem is None, ending=ending).write(self._folder)

    def tell(self, progress: str) -> None:
        # Not through sys.stderr, which the script may have redirected or closed.
        with contextlib.suppress(OSError):
            os.write(2, f"backspan: {progress}\n".encode())

    def stop_script(self) -> None:
        self._conclude(Outcome("done"), "was stopped")
        self._unwind()

    def _unwind(self) -> NoReturn:
        if threading.current_thread() is not threading.main_thread():
            # Unwinding this thread alone would let the rest of the script go on as if training had finished.
            exit_now(0)
        _exit_soon(0)
        raise SystemExit(0)


class Runner(ProcessRunner):
    """Of the process that Backspan started. If that starts ranks, they are the run."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, Request.read(folder))
        self._launches = Launches(folder, self.stop_script)

    def run(self) -> None:
        self._launches.install()
        self._carry_out(lambda: self._run_target(self._request.target))

    @property
    def _is_over(self) -> bool:
        return any(self._launches.returncode(rank) for rank in self._launches.ranks)

    def _conclude(self, outcome: Outcome, ending: Ending) -> None:
        if self._stopped:
            return
        if not self._launches.ranks or (ending == "was stopped" and not self._launches.were_stopped):
            super()._conclude(outcome, ending)
            return
        self._stopped = ending == "was stopped"
        if self._session:
            self._session.close(None)
        self._launches.wait(to_the_end=ending == "ended")
        gather(self._launches, outcome, Path(self._request.out)).write(self._folder)


def _exit_soon(status: int) -> None:
    """Bound the exit of a script that swallows SystemExit or waits for threads that never end."""
    timer = threading.Timer(_UNWIND_S, exit_now, [status])
    timer.daemon = True
    timer.start()


def exit_now(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    for child in multiprocessing.active_children():
        child.terminate()
    os._exit(status)


def _failure(error: BaseException) -> Outcome:
    """Describe the script's error with the traceback that it would have without Backspan."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
        link = link.__cause__ or link.__context__
    headline = f"{type(error).__name__}: {error}".splitlines()[0]
    return Outcome("failed", f"The script raised {headline}", "".join(summary.format()))
