"""Tells whether a captured process, one of its ranks or a worker of its loader ran out of memory."""

import contextlib
import re
import shutil
from dataclasses import replace
from pathlib import Path

from backspan.capture.memory.errors import ON_DEVICE, ON_HOST
from backspan.capture.request import RESCUE_FILE, Outcome, Request

_VMSTAT = Path("/proc/vmstat")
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
        for pattern, which in ((ON_DEVICE, "GPU memory"), (ON_HOST, "host memory")):
            # The error of a loader's worker has its cause at the end.
            if pattern.search(outcome.message) or pattern.search(outcome.traceback.rstrip().rpartition("\n")[2]):
                return f"{self._subject} ran out of {which}. {outcome.message}"
        return None

    def rescued(self, outcome: Outcome, folder: Path) -> Outcome:
        """If the system killed the process of this folder for memory, make its last known state the run file."""
        if outcome.wrote_run or not (outcome.killed and self.lack(outcome) and (folder / RESCUE_FILE).exists()):
            return outcome
        shutil.move(folder / RESCUE_FILE, Request.read(folder).out)
        return replace(outcome, wrote_run=True)

    def explained(self, outcome: Outcome) -> Outcome:
        message = self.lack(outcome)
        return replace(outcome, message=message, lacked_memory=True) if message else outcome


def _kernel_kills() -> int | None:
    """Return how many processes the kernel has killed for lack of memory, or None if that is unknown.

    The count includes kills at a container's limit.
    """
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", _VMSTAT.read_text(), re.M):
            return int(found[1])
    return None
