"""The stages that follow the warm-up. Each begins at the end of a step and is told of every later one."""

from typing import Protocol

from backspan.capture.lines.tracer import Tracer
from backspan.capture.steps.clock import StepClock
from backspan.capture.steps.profiler_window import ProfilerWindow


class Stage(Protocol):
    def begin(self) -> None: ...

    def step_ended(self) -> bool:
        """Count a step, and say whether the stage has enough."""

    def end(self) -> None: ...


class UnprofiledStage:
    """Times steps with no profiler, after letting `skip` pass."""

    def __init__(self, skip: int, count: int) -> None:
        self.steps_us: list[float] = []
        self._skip = skip
        self._left = skip + count
        self._clock = StepClock()

    def begin(self) -> None:
        self._clock.tick()

    def step_ended(self) -> bool:
        self._clock.tick()
        self._left -= 1
        return self._left <= 0

    def end(self) -> None:
        self.steps_us += self._clock.steps_us()[self._skip :]
        self._clock = StepClock()


class ProfiledStage:
    """Records steps, of which the first `skip` pay for the profiler's start and do not count."""

    def __init__(self, window: ProfilerWindow, skip: int, count: int, tracer: Tracer | None = None) -> None:
        self.window = window
        self.tracer = tracer
        self._skip = skip
        self._count = count

    def begin(self) -> None:
        self.window.start()
        if self.tracer:
            self.tracer.start()
        self._last_mark = self._mark()

    def step_ended(self) -> bool:
        start, self._last_mark = self._last_mark, self._mark()
        if self._skip:
            self._skip -= 1
        else:
            self.window.steps.append((start, self._last_mark))
        return len(self.window.steps) >= self._count

    def end(self) -> None:
        if self.tracer:
            self.tracer.stop()
        self.window.stop()

    @property
    def usable(self) -> ProfilerWindow | None:
        return self.window if self.window.complete and self.window.steps else None

    def _mark(self) -> int:
        if self.tracer and self.tracer.on_boundary:
            self.tracer.on_boundary()
        return self.tracer.mark() if self.tracer else self.window.mark()
