"""Notices when the profiler makes a step take far more fresh memory than it does alone.

`allocator` prevents that where it knows the C library. Elsewhere the report warns of it.
"""

import resource

_NOTABLE_BYTES = 128 << 20
# Generous room for the profiler's own records.
_BYTES_PER_NODE = 8 << 10


class PageFaultCounter:
    """Counts the memory that the process has newly touched since this object was made."""

    def __init__(self) -> None:
        self._start = _touched_bytes()
        self._bytes = 0
        self._steps = 0

    def step_ended(self) -> None:
        self._bytes = _touched_bytes() - self._start
        self._steps += 1

    @property
    def are_many(self) -> bool:
        return self._bytes > self._steps * _NOTABLE_BYTES

    def excess_bytes(self, usual: "PageFaultCounter", nodes_per_step: int) -> int:
        """Return the memory that these steps touched beyond as many `usual` steps, or 0 if that is not notable."""
        if not (self._steps and usual._steps):
            return 0
        usual_per_step = usual._bytes // usual._steps
        excess = self._bytes - self._steps * (usual_per_step + nodes_per_step * _BYTES_PER_NODE)
        return excess if excess > self._steps * max(_NOTABLE_BYTES, usual_per_step) else 0


def _touched_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt * resource.getpagesize()
