"""Runs one request in this process: starts the capture with torch, stops the script, records the outcome."""

from __future__ import annotations

import contextlib
import importlib.util
import multiprocessing
import os
import random
import sys
import threading
import traceback
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from backspan.capture import targets, threads
from backspan.capture.baton import Baton
from backspan.capture.import_hook import when_imported
from backspan.capture.provenance import Subject
from backspan.capture.request import Outcome, Request
from backspan.errors import InputError

if TYPE_CHECKING:
    from backspan.capture.schedule import TimePasses
    from backspan.capture.session import Session

# How long a stopped script gets for its `finally` blocks and exit handlers.
_UNWIND_S = 3.0
_PLUMBING = (str(Path(__file__).parent), "<frozen runpy>", "<frozen importlib")


class Runner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._request = Request.read(folder)
        self._pid = os.getpid()
        self._session: Session | None = None
        self._stopped = False
        self._thread_error: BaseException | None = None

    def run(self) -> None:
        interrupted = False
        outcome = Outcome("done")
        try:
            self._run_target()
        except InputError as error:
            outcome = Outcome("refused", str(error))
        except SystemExit as error:
            if os.getpid() != self._pid:
                raise
            if error.code not in (None, 0):
                reason = f" with status {error.code}." if isinstance(error.code, int) else f": {error.code}"
                outcome = Outcome("failed", f"The script exited{reason}")
        except KeyboardInterrupt:
            interrupted = True
        except BaseException as error:
            outcome = _failure(error)
            print(outcome.traceback, end="", file=sys.stderr, flush=True)
        if self._stopped or os.getpid() != self._pid:
            return
        if outcome.status == "done" and not interrupted:
            interrupted = not threads.wait_for_others()
            outcome = _failure(self._thread_error) if self._thread_error else outcome
        ending = "failed" if outcome.status == "failed" else "was interrupted" if interrupted else "ended"
        self._conclude(outcome, f"The script {ending}")
        if ending != "ended":
            self._exit_soon()

    def _run_target(self) -> None:
        request = self._request
        if importlib.util.find_spec("torch") is None:
            raise InputError(f"PyTorch is not installed in {sys.executable}. Install it with: pip install torch")
        subject = Subject(
            request.target.default_name, request.target.command, targets.prepare(request.target), request.seed
        )
        if request.seed is not None:
            random.seed(request.seed)
            when_imported("numpy", lambda numpy: numpy.random.seed(request.seed))
        # Torch is left for the script to import: it may first set variables such as CUDA_VISIBLE_DEVICES.
        when_imported("torch", lambda torch: self._start_capture(torch, subject))
        threads.observe(on_error=self._note_thread_error)
        targets.run(request.target, self._end_step, self._offer_passes)

    def _start_capture(self, torch: ModuleType, subject: Subject) -> None:
        if os.getpid() != self._pid:
            return
        from backspan.capture.session import Session

        request = self._request
        if request.seed is not None:
            torch.manual_seed(request.seed)
        options = replace(request.options, step_on="step") if request.target.kind == "function" else request.options
        baton = Baton(*request.baton) if request.baton else None
        self._session = Session(options, subject, Path(request.out), director=self, baton=baton)
        self._session.start()

    def _end_step(self) -> None:
        assert self._session is not None
        self._session.signal("step", None)

    def _offer_passes(self, time_passes: TimePasses) -> None:
        assert self._session is not None
        self._session.time_passes = time_passes

    def _note_thread_error(self, error: BaseException) -> None:
        self._thread_error = self._thread_error or error

    def _conclude(self, outcome: Outcome, ending: str) -> None:
        problem: str | None = "The script never imported torch, so there is nothing to profile."
        if self._session:
            self._session.close(ending)
            problem = self._session.problem
        if problem and outcome.status == "done":
            outcome = Outcome("refused", problem)
        replace(outcome, wrote_run=problem is None).write(self._folder)

    def tell(self, progress: str) -> None:
        # Not through sys.stderr, which the script may have redirected or closed.
        with contextlib.suppress(OSError):
            os.write(2, f"backspan: {progress}\n".encode())

    def stop_script(self) -> NoReturn:
        self._stopped = True
        self._conclude(Outcome("done"), "")
        if threading.current_thread() is not threading.main_thread():
            # Unwinding this thread alone would let the rest of the script go on as if training had finished.
            _exit_now()
        self._exit_soon()
        raise SystemExit(0)

    def _exit_soon(self) -> None:
        """Bound the exit of a script that swallows SystemExit or waits for threads that never end."""
        timer = threading.Timer(_UNWIND_S, _exit_now)
        timer.daemon = True
        timer.start()


def _exit_now() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    for child in multiprocessing.active_children():
        child.terminate()
    os._exit(0)


def _failure(error: BaseException) -> Outcome:
    """Describe the script's error with the traceback that it would have without Backspan."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
        link = link.__cause__ or link.__context__
    headline = f"{type(error).__name__}: {error}".splitlines()[0]
    return Outcome("failed", f"The script raised {headline}", "".join(summary.format()))
