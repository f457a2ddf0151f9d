"""Captures samples of a training loop, one at a time. It needs only the standard library and torch."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from backspan.capture.guarded import GuardedSession, is_profiler_busy
from backspan.capture.hooks.torch_internals import never_compiled
from backspan.capture.options import Options
from backspan.capture.provenance import Subject
from backspan.uploader.notices import SAMPLE_LOST, describe_error, harmless, warn


class SampleStore(Protocol):
    """Where samples go. Each `open` is followed by `keep` or `discard`."""

    def announce(self, step: int) -> None:
        """Note that a sample is due, even if this rank will fail to take it."""

    def open(self) -> Path: ...
    def keep(self, file: Path, step: int) -> None: ...
    def discard(self) -> None: ...


@dataclass
class _Sample:
    session: GuardedSession
    first_step: int


class Sampler:
    def __init__(self, store: SampleStore, options: Options, subject: Subject, *, takes_fingerprint: bool) -> None:
        # Called with a sample's first step, and the reason if it was lost.
        self.on_end: Callable[[int, str | None], None] = lambda step, problem: None
        # Called whenever a sample's hooks have seen a backward pass end.
        self.after_backward: Callable[[], None] = lambda: None
        self._store, self._options, self._subject = store, options, subject
        self._takes_fingerprint = takes_fingerprint
        self._pid = os.getpid()
        self._sample: _Sample | None = None
        self._begun = 0

    @property
    def is_running(self) -> bool:
        return self._sample is not None

    def begin(self, step: int) -> None:
        """Begin a sample, unless one is running."""
        self._store.announce(step)
        if self._sample:
            return
        problem = "It could not be started."
        with harmless(SAMPLE_LOST):
            if is_profiler_busy():
                problem = "Another profiler is on, and two cannot nest."
                warn("busy", f"The sample at step {step} was skipped: another profiler is on, and two cannot nest.")
            else:
                file = self._store.open()
                session = GuardedSession(self._options, self._subject, file, takes_fingerprint=self._takes_fingerprint)
                session.after_backward = self.after_backward
                self._sample, self._begun = _Sample(session, step), self._begun + 1
                session.start()
        if self._sample is None:
            self.on_end(step, problem)

    @never_compiled
    def step(self) -> None:
        """Pass the end of a step to the running sample. A forked child drops the sample."""
        if self._sample and os.getpid() != self._pid:
            self._sample = None
        if sample := self._sample:
            with harmless(SAMPLE_LOST):
                sample.session.signal("step", None)
                if sample.session.is_over:
                    self._finish(sample, "")

    def close(self, ending: str, *, failed: bool = False) -> None:
        if (sample := self._sample) and os.getpid() == self._pid:
            with harmless(SAMPLE_LOST):
                # Only the first sample is kept if cut short. Its slower steps would be a false change in the series.
                if self._begun == 1:
                    sample.session.close(ending, failed=failed)
                self._finish(sample, f"{ending} before the capture was complete.")

    def _finish(self, sample: _Sample, problem: str | None) -> None:
        self._sample, session = None, sample.session
        try:
            session.abandon()
            if session.written:
                problem = "It could not be stored."
                self._store.keep(session.written, sample.first_step)
                problem = None
            else:
                self._store.discard()
                # The session takes itself for the whole script, so it cannot tell why a sample was cut short.
                given = session.problem and (problem or session.problem)
                if why := describe_error(session.failure) if session.failure else given:
                    problem = why
                    warn("capture", f"The sample at step {sample.first_step} was lost. {why}")
        finally:
            self.on_end(sample.first_step, problem)
