"""Decides when a stage has waited too long for a step, or has recorded too much."""

import sys
import traceback
from pathlib import Path
from types import FrameType

from backspan.capture.steps.loop import LoopCapture

# A profiler is switched off after the first time with no step, and the script is stopped after the second. Each is
# at least as long as so many of the slowest step.
_PAUSE_S, _PAUSE_STEPS = 5.0, 10
_PATIENCE_S, _PATIENCE_STEPS = 30.0, 20
# Before training has shown itself, the script may be preparing its data.
_SET_UP_S = 1800.0
# Weaker signals, such as the fetches of an evaluation, put the end off for at most this long.
_EVALUATION_S = 600.0
# The profiler gets this long to be switched off, so that its steps are kept.
_PAUSING_S = 2.0
# Compiling, and a debugger's prompt, take as long as they take.
_PATIENT_FILES = ("/_dynamo/convert_frame.py", "/_inductor/compile_fx.py", "/bdb.py", "/pydevd.py")
_CAPTURE = Path(__file__).parents[1]
_OWN_WORK = tuple(
    str(_CAPTURE / name)
    for name in ("autograd", "light", "lines", "memory", "observers", "steps", "session.py", "hooks/ranges.py")
)


class Deadlines:
    def __init__(self, patience_s: float | None) -> None:
        self._patience_s = patience_s
        self._silent_s = self.stepless_s = 0.0
        # The longest time between two signals. It is None until the first, before which the script was setting up.
        self._longest_s: float | None = None

    def note_signal(self, *, is_weaker: bool) -> None:
        self._silent_s = 0.0
        if not is_weaker:
            self._longest_s = 0.0 if self._longest_s is None else max(self._longest_s, self.stepless_s)
            self.stepless_s = 0.0

    def pass_time(self, seconds: float, thread: int) -> None:
        if any(file.endswith(_PATIENT_FILES) for file in _files(sys._current_frames().get(thread))):
            self._silent_s = self.stepless_s = 0.0
        else:
            self._silent_s += seconds
            self.stepless_s += seconds

    def should_pause(self, loop: LoopCapture) -> bool:
        """Return whether to switch the profiler off until the next step."""
        if self._overdue_s(loop) > 0:
            return loop.is_recording
        if schedule := loop.schedule:
            is_late = self.stepless_s > max(self._patience_s or _PAUSE_S, _PAUSE_STEPS * self._slowest_step_s(loop))
            return loop.is_recording and (is_late or schedule.is_over_memory)
        return loop.warmup.is_over_budget

    def should_stop(self, loop: LoopCapture) -> bool:
        return self._overdue_s(loop) > _PAUSING_S * loop.is_recording

    def _slowest_step_s(self, loop: LoopCapture) -> float:
        """Until a step has been timed, the warm-up's signals show how long one takes."""
        return (loop.schedule.slowest_step_s if loop.schedule else 0) or self._longest_s or 0

    def _overdue_s(self, loop: LoopCapture) -> float:
        if self._patience_s:
            return self.stepless_s - self._patience_s
        trains = loop.pattern is not None and loop.pattern.kind not in ("loader", "module")
        patience_s = max(_PATIENCE_S if trains else _SET_UP_S, _PATIENCE_STEPS * self._slowest_step_s(loop))
        return max(self._silent_s - patience_s, self.stepless_s - max(patience_s, _EVALUATION_S))


def is_in_own_work(frame: FrameType | None) -> bool:
    """Return whether the capture's own code is running, which must not find its profiler gone."""
    return any(file.startswith(_OWN_WORK) for file in _files(frame))


def _files(frame: FrameType | None) -> list[str]:
    return [one.f_code.co_filename for one, _ in traceback.walk_stack(frame)] if frame else []
