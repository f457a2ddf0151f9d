"""Times the waits for a loader's workers over enough steps to empty their queue.

They fetch ahead while the profiler starts and stops, and deliver in bursts, so a few steps can show no wait at all.
"""

import time

from backspan.capture.hooks.loaders import LoaderTimer
from backspan.capture.steps.clock import StepClock
from backspan.runfile.contents import LoaderWaits

_BUDGET_S = 10.0


class LoaderStage:
    """The last stage. The rest of the run is complete even if the script ends during it."""

    def __init__(self, loaders: LoaderTimer, length: int) -> None:
        self._length = length
        self.result: LoaderWaits | None = None
        self._loaders = loaders
        self._workers, self._skip = loaders.workers, loaders.prefetched_batches
        self._clock = StepClock()
        self._waited_ns: list[int] = []

    @staticmethod
    def length(loaders: LoaderTimer) -> int:
        """Return the number of steps that drain the prefetch queue and then cover a few rounds of the workers."""
        return loaders.prefetched_batches + max(2 * loaders.workers, 6) if loaders.workers else 0

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def begin(self) -> None:
        self._deadline = time.monotonic() + _BUDGET_S
        self._made, self._fetches = self._loaders.made(), self._loaders.worker_fetches
        self.step_ended()

    def step_ended(self) -> bool:
        self._clock.tick()
        self._waited_ns.append(self._loaders.waited_ns)
        return len(self._waited_ns) > self._length

    def end(self) -> None:
        steps_us = self._clock.steps_us()[self._skip :]
        # Only whole rounds count, in which each worker delivers one batch.
        if self._workers and (count := len(steps_us) // self._workers * self._workers):
            self.result = LoaderWaits(
                workers=self._workers,
                steps=count,
                step_us=sum(steps_us[:count]) / count,
                wait_us=(self._waited_ns[self._skip + count] - self._waited_ns[self._skip]) / count / 1e3,
                supply_us=self._supply_us(),
            )

    def _supply_us(self) -> float | None:
        """Return the time in which the workers together make a step's batches, from those made during this stage."""
        made = [
            (batches - earlier, busy_ns - earlier_ns)
            for pid, (batches, busy_ns) in self._loaders.made().items()
            for earlier, earlier_ns in [self._made.get(pid, (0, 0))]
        ]
        batches, fetches = sum(one[0] for one in made), self._loaders.worker_fetches - self._fetches
        if len(made) < self._workers or not batches or not fetches:
            return None
        # The fetch that ends an epoch takes no batch.
        each_step = fetches // (steps := len(self._waited_ns) - 1) or fetches / steps
        return max(sum(one[1] for one in made) / batches * each_step / self._workers / 1e3, 1e-3)
