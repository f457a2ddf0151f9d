"""Bounds the memory that a profiler may take."""

import contextlib
import resource
import sys
from pathlib import Path

_MOST_BYTES = 2 << 30
# Stopping a profiler takes about twice as much again as it holds.
_SHARE_OF_FREE = 1 / 4


class MemoryBudget:
    """The steps so far have set the process's peak, so what a recording adds to that peak is the profiler's."""

    def __init__(self) -> None:
        self._limit_bytes = _peak_bytes() + min(_MOST_BYTES, _SHARE_OF_FREE * _free_bytes())

    @property
    def is_spent(self) -> bool:
        return _peak_bytes() > self._limit_bytes


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _free_bytes() -> float:
    """Return the least that the machine and a container's limit leave."""
    free = [float("inf")]
    with contextlib.suppress(OSError, ValueError, IndexError):
        free.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            free.append(max(int(Path(limit).read_text()) - _peak_bytes(), 0))
    return min(free)
