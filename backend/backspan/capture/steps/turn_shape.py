"""Watches a few untimed steps to find how long a turn must be, so that pausing between turns changes no step's time."""

import math
import multiprocessing
import os
import threading
import time

from backspan.capture.hooks.accelerator import devices_in_use
from backspan.capture.processes.turns import Handover
from backspan.capture.steps.scheduler import times_scheduled
from backspan.capture.stopping.processes import family

PROBE_STEPS = 2
MOST_WARMING_STEPS = 3
# A step of this length hardly notices that the other process has emptied the caches.
_COLD_S = 0.01
# A thread pool spins for some milliseconds after its last op, into the other's turn. A step of this length hardly
# notices that either.
_SPINNING_S = 1.0
# On a GPU the host needs a step to get ahead of the device again.
_DEVICE_LENGTH = 3
_MOST_LENGTH = 20
# The most processor time that other threads may take, as a share of this one's, in a serial step. A step that
# mostly sleeps is held to a quarter of its length instead.
_OTHER_THREADS = 0.05
# A loader that is a tenth slower than the step needs ten steps to use up one batch of its lead.
_STEPS_PER_FETCHED = 10
_FETCHED_PER_WORKER = 2
_LEAST_BATCHES = 6


class TurnProbe:
    def __init__(self) -> None:
        self.steps = 0
        self.uses_thread_pool = True
        # The number of processes and threads that work for the loop, and so would go on in the other's turn.
        self.workers = 0
        self._has_children = bool(family(os.getpid()))
        self._scheduled = _other_threads()
        self._active = set(self._scheduled)
        self._step_s = math.inf
        self._began = _clocks_s()

    def step_ended(self) -> None:
        wall_s, all_s, own_s = (end - start for start, end in zip(self._began, _clocks_s(), strict=True))
        self.steps += 1
        self._step_s = min(self._step_s, max(wall_s, 1e-6))
        # A pool works in every step, unlike a thread that wakes now and then.
        self.uses_thread_pool &= all_s - own_s > _OTHER_THREADS * max(own_s, wall_s / 4)
        earlier, self._scheduled = self._scheduled, _other_threads()
        # A logger's or a progress bar's thread wakes rarely, and one that fetches wakes in every step.
        self._active = {one for one in self._active if self._scheduled.get(one) not in (None, earlier.get(one))}
        self._began = _clocks_s()

    def needs(self, seconds: float, spare_steps: int) -> Handover:
        """Return the shape of a turn. `seconds` and `spare_steps` are what this process may spend on all its turns."""
        wall_s = self._step_s
        self.workers = len(multiprocessing.active_children()) or len(self._active)
        if self.workers:
            # One long turn, whose untimed steps use up what was fetched ahead. Workers deliver in rounds.
            affordable, fetched = min(int(seconds / wall_s), spare_steps), _FETCHED_PER_WORKER * self.workers
            skip = min(max(min(_STEPS_PER_FETCHED * fetched, affordable), fetched + 1), spare_steps // 2)
            length = max(min(affordable, spare_steps - skip), _LEAST_BATCHES)
            return Handover(skip=skip, length=max(length // self.workers, 1) * self.workers)
        length = min(math.ceil(_COLD_S / wall_s), _MOST_LENGTH, max(spare_steps // 2, 1))
        if devices_in_use():
            return Handover(skip=1, length=max(length, _DEVICE_LENGTH))
        if self.uses_thread_pool and not pool_sleeps() and wall_s < _SPINNING_S:
            return Handover(skip=min(length, MOST_WARMING_STEPS), length=2 * length)
        is_serial = not (self.uses_thread_pool or self._has_children)
        return Handover(skip=int(wall_s < _COLD_S), length=length, is_serial=is_serial)


def pool_sleeps() -> bool:
    """Tell whether OpenMP's idle threads sleep at once, instead of spinning."""
    return os.environ.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE"


def _clocks_s() -> tuple[float, float, float]:
    return time.perf_counter(), time.process_time(), time.thread_time()


def _other_threads() -> dict[int, int]:
    """Map each other thread that Python started to the number of times that it has had a core."""
    threads = [one for one in threading.enumerate() if not isinstance(one, threading._DummyThread)]
    return {
        one.native_id: times_scheduled(one.native_id)
        for one in threads
        if one.native_id and one is not threading.current_thread()
    }
