"""The stages that follow the warm-up. Each begins at the end of a step and is told of every later one."""

from typing import Protocol

from backspan.capture.hooks.suspend import profiler_suspended
from backspan.capture.lines.tracer import Tracer
from backspan.capture.lines.worker_threads import WorkerThreads
from backspan.capture.steps.clock import StepClock
from backspan.capture.steps.load import LoadMeter
from backspan.capture.steps.memory_budget import MemoryBudget
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.model.step_load import StepLoad


class Stage(Protocol):
    def begin(self) -> None: ...

    def step_ended(self) -> bool:
        """Count a step, and say whether the stage has enough."""

    def end(self) -> None: ...


class UnprofiledStage:
    """Times steps with no profiler, after letting `skip` pass."""

    def __init__(self, skip: int, count: int, meter: LoadMeter) -> None:
        self.steps_us: list[float] = []
        self.loads: list[StepLoad] = []
        self._skip = skip
        self._left = skip + count
        self._meter = meter
        self._clock = StepClock()

    def begin(self) -> None:
        self._meter.begin()
        self._clock.tick()

    def step_ended(self) -> bool:
        self._clock.tick()
        self._meter.step_ended()
        self._clock.tick()
        self._left -= 1
        return self._left <= 0

    def end(self) -> None:
        # Every other interval is the meter's.
        self.steps_us = self._clock.steps_us()[::2][self._skip :]
        self.loads = self._meter.end("unprofiled", self._skip)


class ProfiledStage:
    """Records steps, of which the first `skip` pay for the profiler's start and do not count."""

    def __init__(
        self,
        window: ProfilerWindow,
        skip: int,
        count: int,
        meter: LoadMeter,
        tracer: Tracer | None = None,
        workers: WorkerThreads | None = None,
    ) -> None:
        self.window = window
        self.tracer = tracer
        self.loads: list[StepLoad] = []
        self.memory = MemoryBudget()
        self._skip = skip
        self._count = count
        self._ended = 0
        self._meter = meter
        self._workers = workers

    def begin(self) -> None:
        self.window.start()
        self._meter.begin()
        if self.tracer:
            self.tracer.start()
        if self._workers:
            self._workers.start()
        self._last_mark = self._mark()

    def step_ended(self) -> bool:
        with profiler_suspended(is_traced=True):
            self._meter.step_ended()
        start, self._last_mark = self._last_mark, self._mark()
        self._ended += 1
        if self._ended > self._skip:
            self.window.steps.append((start, self._last_mark))
        return len(self.window.steps) >= self._count

    def end(self) -> None:
        if self._workers:
            self._workers.stop()
            self.window.thread_marks = self._workers.marks
        if self.tracer:
            self.tracer.stop()
        self.loads = self._meter.end("detail" if self.tracer else "profiled", self._skip)
        self.window.stop()

    @property
    def usable(self) -> ProfilerWindow | None:
        return self.window if self.window.complete and self.window.steps else None

    def _mark(self) -> int:
        if self.tracer is None:
            return self.window.mark()
        with self.tracer.own_work():
            if self.window.light:
                self.window.light.release_graph()
            if self.tracer.on_boundary:
                self.tracer.on_boundary()
        return self.tracer.mark()
