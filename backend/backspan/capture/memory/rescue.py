"""Saves what is known of a process that nears its memory limit, since the kernel kills without warning.

A process that has room, or that has stopped growing, is left alone.
"""

import sys
import threading
from collections.abc import Callable
from types import FrameType

from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.suspend import capturing_cuda_graph
from backspan.capture.memory import system
from backspan.capture.memory.exhaustion import ExhaustionRecorder
from backspan.capture.steps.deadlines import is_in_own_work
from backspan.capture.steps.load import LoadMeter
from backspan.capture.steps.loop import LoopCapture
from backspan.capture.steps.watchdog import MainThreadCall
from backspan.model.observed.memory import Exhaustion

# The state is saved again each time that the process has grown by this share of all that it could have.
_GROWTH_SHARE = 0.03
_LEAST_GROWTH_BYTES = 16 << 20
# The end is near if this many more looks like the last would use up what is left.
_LOOKS_AHEAD = 4


class Rescue:
    def __init__(self, recorder: ExhaustionRecorder, write: Callable[[Exhaustion], None], guard: FailureGuard) -> None:
        self._recorder, self._write = recorder, write
        self._guarded = guard.proxy(self)
        self._call = MainThreadCall(self._guarded._count_if_safe)
        self._counted: Exhaustion | None = None
        self._wants_count = False
        self._last_bytes = self._checked_bytes = self._saved_bytes = system.resident_bytes() or 0
        self._writing = threading.Lock()

    def look(self, loop: LoopCapture, meter: LoadMeter, is_busy: Callable[[], bool]) -> None:
        """This runs on the watchdog's thread, which can note the line and the size but not count tensors.

        In a timed step it does so only if the end is near. The count then waits for the step's end.
        """
        self._loop, self._is_busy = loop, is_busy
        has_risen, is_urgent = self._measure()
        self._wants_count |= has_risen
        if is_urgent or (has_risen and not loop.schedule):
            self._save(self._recorder.before_kill(sys._current_frames().get(loop.thread), loop, self._counted))
        if self._wants_count and loop.schedule:
            meter.deferred = lambda: self._guarded._count(sys._getframe())
        elif self._wants_count and loop.thread == threading.main_thread().ident:
            self._call.request()

    def _measure(self) -> tuple[bool, bool]:
        """Return whether the process has grown to a new high near its limit, and whether the end is near."""
        resident = system.resident_bytes() or 0
        growth, self._last_bytes = resident - self._last_bytes, resident
        if resident < self._checked_bytes + _LEAST_GROWTH_BYTES or (left := system.available_bytes()) is None:
            return False, False
        self._checked_bytes, is_urgent = resident, left < _LOOKS_AHEAD * growth
        if is_urgent or (left < resident and resident >= self._saved_bytes + _GROWTH_SHARE * (resident + left)):
            self._saved_bytes = resident
            return True, is_urgent
        return False, False

    def _count_if_safe(self, interrupted: FrameType | None) -> None:
        """The watchdog asks again if this is no time for it."""
        if not (self._loop.schedule or self._is_busy() or is_in_own_work(interrupted) or capturing_cuda_graph()):
            self._count(interrupted)

    def _count(self, frame: FrameType | None) -> None:
        self._wants_count = False
        self._counted = self._recorder.counted_before_kill(frame, self._loop)
        self._save(self._counted)

    def _save(self, found: Exhaustion) -> None:
        with self._writing:
            self._write(found)
