"""Reads Linux's counters of who had the processor. A reading is None where the system lacks that counter."""

import contextlib
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from backspan.capture.stopping.processes import family

# Each is read at the end of every step, which takes a few microseconds.
_MOST_THREADS = 16
# Where cgroup v2 and v1 are mounted, and each one's key for throttled time with its unit in nanoseconds.
_CGROUPS = {
    "": (Path("/sys/fs/cgroup"), b"throttled_usec", 1000),
    "cpu": (Path("/sys/fs/cgroup/cpu"), b"throttled_time", 1),
}


class StepCounters:
    """The counters that are cheap enough to read after every step. Make this on the training thread."""

    def __init__(self) -> None:
        self._threads = [file for path in _busiest_threads() if (file := _open(path)) is not None]
        self._quota = _quota_file()

    def core_waits_ns(self) -> list[int | None]:
        """Return how long each thread has been ready to run without a core, or None for one that has ended."""
        return [int(fields[1]) if (fields := _read(file)) else None for file in self._threads]

    def throttled_ns(self) -> int | None:
        """Return how long the control group has been stopped for its quota, summed over cores."""
        if self._quota is None:
            return None
        file, key, unit_ns = self._quota
        fields = _read(file)
        return int(fields[fields.index(key) + 1]) * unit_ns if key in fields else None

    def close(self) -> None:
        for file in (*self._threads, *(self._quota or ())[:1]):
            os.close(file)
        self._threads, self._quota = [], None


@dataclass(frozen=True)
class CoreUse:
    """Totals for the cores that this process may use. The kernel counts them in ticks of about 10 ms."""

    at_us: float
    # The processor time of all processes but the program's own.
    others_us: float
    # The mean time that a hypervisor took from one core.
    stolen_us: float

    @classmethod
    def read(cls, root: int) -> "CoreUse | None":
        """The program is the process `root` and its descendants."""
        try:
            cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
            rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        except (AttributeError, OSError):
            return None
        ticks = [list(map(int, row[1:9])) for row in rows if len(row) > 8 and row[0] in cores]
        if not ticks:
            return None
        tick_us = 1e6 / os.sysconf("SC_CLK_TCK")
        busy = sum(user + nice + system + irq + soft for user, nice, system, _, _, irq, soft, _ in ticks)
        own = sum(map(_process_ticks, {root, *family(root)}))
        return cls(
            time.perf_counter() * 1e6, (busy - own) * tick_us, sum(row[7] for row in ticks) / len(ticks) * tick_us
        )


def _process_ticks(pid: int) -> int:
    """Return the processor time of a process and of the children that it has waited for."""
    try:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:15]))
    except OSError:
        return 0


def _busiest_threads() -> list[Path]:
    """Return the scheduler's statistics file of this thread, and those of the others that have run longest."""
    run_ns = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):
            run_ns[path] = int(path.read_bytes().split()[0])
    own = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    # A kernel that keeps no statistics shows zeros.
    return sorted(filter(run_ns.get, run_ns), key=lambda path: (path != own, -run_ns[path]))[:_MOST_THREADS]


def _quota_file() -> tuple[int, bytes, int] | None:
    """Open the statistics of the innermost control group that has a quota, or else of this process's own."""
    try:
        groups = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return None
    found = []
    for _, controllers, group in groups:
        for mount, key, unit_ns in (_CGROUPS[name] for name in controllers.split(",") if name in _CGROUPS):
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError):
                    path = mount / folder.relative_to("/") / "cpu.stat"
                    if key in (text := path.read_bytes()):
                        found.append((b"nr_periods 0\n" in text, path, key, unit_ns))
    if not found:
        return None
    _, path, key, unit_ns = min(found, key=lambda one: one[0])
    return None if (file := _open(path)) is None else (file, key, unit_ns)


def _open(path: Path) -> int | None:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:
        return None


def _read(file: int) -> list[bytes]:
    try:
        return os.pread(file, 1024, 0).split()
    except OSError:
        return []
