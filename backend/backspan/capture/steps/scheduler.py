"""Asks Linux's scheduler about single threads, and moves one to a core. Elsewhere it knows and does nothing."""

import contextlib
import os
import sys
from pathlib import Path


def times_scheduled(thread: int) -> int:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return int(Path(f"/proc/self/task/{thread}/schedstat").read_bytes().split()[2])
    return 0


def current_core() -> int:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return int(Path("/proc/thread-self/stat").read_bytes().rpartition(b")")[2].split()[36])
    return -1


def move_to_core(core: int) -> None:
    """Move this thread now, and leave it as free to move on as it was."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if core in (allowed := os.sched_getaffinity(0)):
                try:
                    os.sched_setaffinity(0, {core})
                finally:
                    os.sched_setaffinity(0, allowed)
