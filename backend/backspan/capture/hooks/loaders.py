"""Adds up the time that the program waits for its DataLoaders, and the time in which their workers make batches."""

import functools
import mmap
import os
import struct
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data._utils import fetch

# A worker's process id, its batches and their nanoseconds. Each worker writes to the slot that its id gives it.
_SLOT = struct.Struct("3q")
_SLOTS = 1024
_timers: "weakref.WeakSet[LoaderTimer]" = weakref.WeakSet()


@dataclass
class WorkerPool:
    """The workers of one loader. Each epoch may start new ones."""

    count: int
    pids: list[int] = field(default_factory=list)
    fetches: int = 0


class LoaderTimer:
    def __init__(self) -> None:
        # These two describe the latest loader that has workers.
        self.workers = 0
        self.prefetched_batches = 0
        # By the identity of each loader's data set.
        self.pools: dict[int, WorkerPool] = {}
        # The time in fetches from workers.
        self.waited_ns = 0
        self._began_ns: int | None = None
        # Forked workers share this memory. Those that are spawned, or that were forked earlier, are not timed.
        self.slots = mmap.mmap(-1, _SLOTS * _SLOT.size)
        _timers.add(self)

    def fetch_begins(self, iterator: Any) -> None:
        self._began_ns = None
        if workers := getattr(iterator, "_num_workers", 0):
            self.workers = workers
            self.prefetched_batches = workers * (getattr(iterator, "_prefetch_factor", None) or 2)
            pool = self.pools.setdefault(id(getattr(iterator, "_dataset", None)), WorkerPool(workers))
            pids = [worker.pid for worker in getattr(iterator, "_workers", ())]
            pool.pids = [*(pid for pid in pool.pids[-_SLOTS:] if pid not in pids), *pids]
            pool.fetches += 1
            self._began_ns = time.perf_counter_ns()

    def fetch_ends(self) -> None:
        if self._began_ns is not None:
            self.waited_ns += time.perf_counter_ns() - self._began_ns
        self._began_ns = None

    def made(self, pool: WorkerPool) -> tuple[int, int]:
        """Return how many batches the pool's workers have made, and how long those took."""
        slots = [(pid, _SLOT.unpack_from(self.slots, pid % _SLOTS * _SLOT.size)) for pid in pool.pids]
        own = [(batches, busy_ns) for pid, (writer, batches, busy_ns) in slots if writer == pid]
        return sum(batches for batches, _ in own), sum(busy_ns for _, busy_ns in own)


def _timed(fetch_batch: Callable[[Any, Any], Any], memories: list[mmap.mmap]) -> Callable[[Any, Any], Any]:
    pid, batches, busy_ns = os.getpid(), -1, 0

    @functools.wraps(fetch_batch)
    def timed(fetcher: Any, indexes: Any) -> Any:
        nonlocal batches, busy_ns
        began_ns = time.perf_counter_ns()
        batch = fetch_batch(fetcher, indexes)
        # The first batch includes opening files and the like.
        batches, busy_ns = batches + 1, busy_ns + (time.perf_counter_ns() - began_ns) * (batches >= 0)
        for memory in memories if pid == os.getpid() else ():
            _SLOT.pack_into(memory, pid % _SLOTS * _SLOT.size, pid, batches, busy_ns)
        return batch

    return timed


def _time_batches_in_child() -> None:
    memories = [timer.slots for timer in _timers]
    _timers.clear()
    for name in ("_MapDatasetFetcher", "_IterableDatasetFetcher") if memories else ():
        if fetcher := getattr(fetch, name, None):
            fetcher.fetch = _timed(fetcher.fetch, memories)


os.register_at_fork(after_in_child=_time_batches_in_child)
