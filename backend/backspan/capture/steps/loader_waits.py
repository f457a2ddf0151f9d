"""Times the waits for a loader's workers over enough steps to empty their queue.

They fetch ahead while the profiler starts and stops, and deliver in bursts, so a few steps can show no wait at all.
"""

import operator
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
        self._earlier = self._counts()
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

    def _counts(self) -> dict[int, tuple[int, int, int]]:
        """Return each loader's fetches, its workers' batches, and their time."""
        return {key: (pool.fetches, *self._loaders.made(pool)) for key, pool in self._loaders.pools.items()}

    def _supply_us(self) -> float | None:
        """Return the time in which the slowest loader's workers make a step's batches, from those of this stage."""
        steps, each_us = len(self._waited_ns) - 1, []
        for key, counts in self._counts().items():
            fetches, batches, busy_ns = map(operator.sub, counts, self._earlier.get(key, (0, 0, 0)))
            if fetches and (batches <= 0 or busy_ns <= 0):
                return None
            if fetches:
                # The fetch that ends an epoch takes no batch.
                each_step = fetches // steps or fetches / steps
                each_us.append(busy_ns / batches * each_step / self._loaders.pools[key].count / 1e3)
        return max(each_us, default=None)
