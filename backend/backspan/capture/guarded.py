"""The capture of one sample of a long training job, as `backspan.profile(every=N)` takes it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from pathlib import Path

import torch

from backspan.capture.hooks.instances import instances_of
from backspan.capture.hooks.native_log import hide_native_warnings
from backspan.capture.hooks.torch_internals import never_compiled, profiler_enabled
from backspan.capture.options import Options, SignalKind
from backspan.capture.provenance import Subject
from backspan.capture.session import Session
from backspan.capture.steps.discovery import StepPattern
from backspan.capture.steps.schedule import Schedule
from backspan.errors import InputError


def is_profiler_busy() -> bool:
    """Return whether any profiler is on, in which case starting ours would break it.

    No flag shows a profiler that is in its warm-up steps or on another thread, so all objects are searched.
    """
    if Session.running or profiler_enabled():
        return True
    profilers = instances_of(torch.profiler.profile)
    inner = (getattr(profiler, "profiler", None) for profiler in profilers)
    return any(one is not None and one.entered and one.kineto_results is None for one in inner)


class GuardedSession(Session):
    """A session that takes the same number of steps on every rank."""

    # The uploader compresses the file, on another thread.
    _compresses = False

    def __init__(self, options: Options, subject: Subject, out: Path, *, takes_fingerprint: bool) -> None:
        super().__init__(options, subject, out)
        self._show_native_warnings = hide_native_warnings()
        self.after_backward: Callable[[], None] = lambda: None
        if not takes_fingerprint:
            self._inspector.stop_fingerprint()

    @never_compiled
    def signal(self, kind: SignalKind, key: Hashable, graph: weakref.ref[object] | None = None) -> None:
        super().signal(kind, key, graph)
        if kind == "backward":
            self.after_backward()

    @never_compiled
    def abandon(self) -> None:
        super().abandon()
        self._show_native_warnings()

    def other_profiler(self, active: bool) -> None:
        """Give the sample up. Waiting would keep the hooks in place, and put this rank out of step with the others."""
        self._guard.absorb(InputError("Another profiler started, and two cannot nest."))
        super().other_profiler(active)

    def _configure(self, schedule: Schedule, pattern: StepPattern) -> None:
        """Leave out retakes and the loader stage, whose lengths can differ between ranks."""
        schedule.retake_s = 0
