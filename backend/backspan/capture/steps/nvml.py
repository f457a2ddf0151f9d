"""The few calls of NVIDIA's management library that tell a GPU's load. Each gives None if the driver refuses it."""

import ctypes
import functools
import sys
from typing import Any

_SUCCESS, _NOT_FOUND = 0, 6
_CLOCK_SM = 1
_MAX_ROWS = 1024


class _Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("used_bytes", ctypes.c_ulonglong), ("instances", ctypes.c_uint * 2))


class _Sample(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("time_us", ctypes.c_ulonglong),
        ("compute_percent", ctypes.c_uint),
        ("other_percents", ctypes.c_uint * 3),
    )


@functools.cache
def _library() -> Any:
    try:
        library = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return None
    return library if library.nvmlInit_v2() == _SUCCESS else None


def _call(name: str, *arguments: object) -> int | None:
    function = getattr(_library(), name, None)
    return function(*arguments) if function else None


class NvmlDevice:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle

    @classmethod
    def find(cls, uuid: str) -> "NvmlDevice | None":
        """Indexes would not do, since NVML ignores CUDA_VISIBLE_DEVICES and has an order of its own."""
        handle = ctypes.c_void_p()
        for prefix in ("GPU", "MIG"):
            if _call("nvmlDeviceGetHandleByUUID", f"{prefix}-{uuid}".encode(), ctypes.pointer(handle)) == _SUCCESS:
                return cls(handle)
        return None

    def clock_mhz(self) -> int | None:
        clock = ctypes.c_uint()
        status = _call("nvmlDeviceGetClockInfo", self._handle, _CLOCK_SM, ctypes.pointer(clock))
        return clock.value if status == _SUCCESS else None

    def slowdown_reasons(self) -> int | None:
        reasons = ctypes.c_ulonglong()
        for name in ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"):
            if _call(name, self._handle, ctypes.pointer(reasons)) == _SUCCESS:
                return reasons.value
        return None

    def processes(self) -> list[int] | None:
        """Return the ids of the processes that have a context, which may be idle."""
        for name in ("nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"):
            rows, count = (_Process * _MAX_ROWS)(), ctypes.c_uint(_MAX_ROWS)
            if _call(name, self._handle, ctypes.pointer(count), rows) == _SUCCESS:
                return [row.pid for row in rows[: count.value]]
        return None

    def working_processes(self, since_us: int) -> set[int] | None:
        """Return the ids of the processes that have run kernels since that time of the system's clock."""
        rows, count, since = (_Sample * _MAX_ROWS)(), ctypes.c_uint(_MAX_ROWS), ctypes.c_ulonglong(since_us)
        status = _call("nvmlDeviceGetProcessUtilization", self._handle, rows, ctypes.pointer(count), since)
        if status == _SUCCESS:
            return {row.pid for row in rows[: count.value] if row.compute_percent}
        return set() if status == _NOT_FOUND else None
