"""How many files this machine can read at once, by its cores and its memory. A container's limits count."""

import contextlib
import math
import os
from pathlib import Path

import psutil

# Reading a compressed trace takes about this many times its size in memory, and reading a plain one much less.
_MEMORY_PER_BYTE = 16
_PROCESS_BYTES = 150 << 20


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_limit("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def fit_in_memory(sizes_bytes: list[int]) -> bool:
    """Return whether files of these sizes can be read at the same time in half of the memory."""
    memory_bytes = min([psutil.virtual_memory().total, *_cgroup_limit("memory.max")])
    return sum(_PROCESS_BYTES + _MEMORY_PER_BYTE * size for size in sizes_bytes) <= memory_bytes // 2


def _cgroup_limit(name: str) -> list[int]:
    """Return the numbers in one of the control group's files, or none if it sets no limit."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    return []
