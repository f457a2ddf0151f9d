"""Reads how much memory the process has, and how much more it could get."""

import contextlib
import mmap
import re
import resource
import sys
from pathlib import Path

_MEMINFO, _OWN_GROUPS = Path("/proc/meminfo"), Path("/proc/self/cgroup")
# For cgroup v2 and v1: the mount, the file of the limit, and the statistics of memory that cannot be dropped.
_CGROUPS = {
    "": (Path("/sys/fs/cgroup"), "memory.max", re.compile(r"^(?:anon|shmem) (\d+)", re.M)),
    "memory": (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", re.compile(r"^total_(?:rss|shmem) (\d+)", re.M)),
}


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def resident_bytes() -> int | None:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None


def address_limit_bytes() -> int | None:
    """Return the limit that `ulimit -v` sets."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def available_bytes() -> int | None:
    """Return the least that the machine and the process's control groups leave before the kernel kills a process."""
    left = []
    with contextlib.suppress(OSError, ValueError, IndexError):
        left.append(int(_MEMINFO.read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, group in (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()):
            for mount, limit, used in (_CGROUPS[name] for name in controllers.split(",") if name in _CGROUPS):
                for folder in (mount / one.relative_to("/") for one in (Path(group), *Path(group).parents)):
                    with contextlib.suppress(OSError, ValueError):
                        used_bytes = sum(map(int, used.findall((folder / "memory.stat").read_text())))
                        left.append(max(int((folder / limit).read_text()) - used_bytes, 0))
    return min(left, default=None)
