"""Tells whether a captured process, one of its ranks or a worker of its loader ran out of memory."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from backspan.capture.request import Outcome

_VMSTAT = Path("/proc/vmstat")
_ON_DEVICE = re.compile(r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|_STATUS_ALLOC_FAILED|OutOfMemoryError")
_ON_HOST = re.compile(r"MemoryError|can't allocate memory|not enough memory|std::bad_alloc|Cannot allocate memory")
_LOADER_KILLED = re.compile(r"DataLoader worker .* (killed by signal: Killed|exited unexpectedly)")


class MemoryWatch:
    """Make one before the process starts."""

    def __init__(self, subject: str = "The script") -> None:
        self._subject = subject
        self._kills = _kernel_kills()

    def lack(self, outcome: Outcome) -> str | None:
        """Return a message that says so if the process failed for lack of memory, or else None."""
        if outcome.status != "failed":
            return None
        victim = "it" if outcome.rank is None else f"rank {outcome.rank}"
        if _LOADER_KILLED.search(outcome.message):
            victim = "a worker of its DataLoader"
        if (outcome.killed or _LOADER_KILLED.search(outcome.message)) and _kernel_kills() != self._kills:
            return f"{self._subject} ran out of memory, and the system killed {victim}."
        for pattern, which in ((_ON_DEVICE, "GPU memory"), (_ON_HOST, "host memory")):
            if pattern.search(outcome.message):
                return f"{self._subject} ran out of {which}. {outcome.message}"
        return None

    def explained(self, outcome: Outcome) -> Outcome:
        return replace(outcome, message=self.lack(outcome) or outcome.message)


def _kernel_kills() -> int | None:
    """Return how many processes the kernel has killed for lack of memory, or None if that is unknown.

    The count includes kills at a container's limit.
    """
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", _VMSTAT.read_text(), re.M):
            return int(found[1])
    return None
