"""Profiling from inside a program."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from backspan.capture import threads
from backspan.capture.options import Options
from backspan.capture.provenance import Subject
from backspan.capture.session import Session
from backspan.errors import InputError

if TYPE_CHECKING:
    from backspan.analysis.schema import Report


class profile:
    """Profile the steps of a loop and write a run file.

        with backspan.profile("train.backspan") as p:
            for batch in loader:
                train(batch)
                p.step()

    The loop is never stopped and the random generators are never touched. Once enough steps are
    recorded the file is written and `step` does nothing. With no call to `step` the block is one step.
    Under `backspan run`, that capture is the one that records, and `step` marks its steps.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] = "profile.backspan",
        *,
        name: str | None = None,
        warmup: int = Options.warmup,
        baseline: int = Options.baseline,
        steps: int | None = None,
        detail: int | None = None,
    ) -> None:
        self._out = Path(out).absolute()
        if self._out.is_dir() or not self._out.parent.is_dir():
            raise InputError(f"Cannot write {self._out}: it must be a file in a folder that exists.")
        self._name = name or self._out.stem
        self._options = Options(warmup=warmup, baseline=baseline, steps=steps, detail=detail, step_on="step")
        self._session: Session | None = None
        self._owns_session = False

    @property
    def path(self) -> Path | None:
        """The run file, once it is written."""
        return self._session.written if self._session else None

    def __enter__(self) -> profile:
        self._session = Session.running
        self._owns_session = self._session is None
        if self._session is None:
            caller = Path(sys._getframe(1).f_code.co_filename)
            home = caller.resolve().parent if caller.is_file() else Path.cwd()
            self._session = Session(self._options, Subject(self._name, list(sys.argv), home), self._out)
            self._stop_observing = threads.observe()
            self._session.start()
        return self

    def step(self) -> None:
        """Mark the end of a step."""
        if self._session is None:
            raise InputError("step() was called outside the `with backspan.profile(...)` block.")
        self._session.signal("step", None)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._session and self._owns_session:
            self._stop_observing()
            self._session.close("The block ended" if error is None else "The block raised an exception")
            if self._session.problem and error is None:
                warnings.warn(f"Backspan wrote no run file. {self._session.problem}", stacklevel=2)

    def report(self) -> Report:
        """Analyse the run file: the same report as `backspan report --json`, as dataclasses."""
        from backspan.reading import report

        if self.path is None:
            problem = self._session.problem if self._session else None
            raise InputError(f"No run file has been written. {problem or 'Call report() after the block.'}")
        return report(self.path)
