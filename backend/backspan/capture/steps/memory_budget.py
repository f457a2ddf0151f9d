"""Bounds the memory that a profiler may take."""

from backspan.capture.memory.system import available_bytes, peak_resident_bytes

_MOST_BYTES = 2 << 30
# Stopping a profiler takes about twice as much again as it holds.
_SHARE_OF_FREE = 1 / 4


class MemoryBudget:
    """The steps so far have set the process's peak, so what a recording adds to that peak is the profiler's."""

    def __init__(self) -> None:
        free_bytes = available_bytes()
        room_bytes = _MOST_BYTES if free_bytes is None else min(_MOST_BYTES, _SHARE_OF_FREE * free_bytes)
        self._limit_bytes = peak_resident_bytes() + room_bytes

    @property
    def is_spent(self) -> bool:
        return peak_resident_bytes() > self._limit_bytes
