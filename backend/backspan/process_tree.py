"""Keeps a script's processes in check: ends them all, also those that detached themselves."""

import contextlib
import ctypes
import sys

import psutil

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, become the parent of descendants whose own parent ends, so that none can slip away."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def hide_memory() -> None:
    """On Linux, keep the user's other processes from reading this one's variables and memory through /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def end_descendants(grace_s: float = 2.0) -> None:
    """Ask all descendants of this process to end, then kill those that are left."""
    kill = False
    for _ in range(10):
        processes = psutil.Process().children(recursive=True)
        if not processes:
            return
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill() if kill else process.terminate()
        psutil.wait_procs(processes, timeout=grace_s)
        kill = True
