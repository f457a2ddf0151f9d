"""Reads what else uses the script's GPU, and whether its clock is held down."""

import os
import time
from pathlib import Path

import torch

from backspan.capture.hooks.accelerator import main_device
from backspan.capture.steps.nvml import NvmlDevice
from backspan.model.step_load import DeviceLoad

# NVML's reasons: a slowdown by the hardware, heat as the driver and as the hardware see it, and the power brake.
# The power cap is not among them, since a healthy GPU under full load runs at its cap.
_THROTTLED = 0x08 | 0x20 | 0x40 | 0x80
# The driver samples each process's work at least this often.
_SAMPLE_PERIOD_US = 1_000_000


class DeviceLoadReader:
    """A reading can take milliseconds, and the first much longer, so take it outside the timed steps."""

    def __init__(self, companions: int = 0) -> None:
        """`companions` is the number of processes that take turns with this one on its GPU."""
        self._companions = companions
        self._devices: dict[int, NvmlDevice | None] = {}

    def read(self) -> DeviceLoad | None:
        """Return None if no NVIDIA GPU is in use, or its driver tells nothing. This never raises."""
        try:
            device = self._device()
            if device is None:
                return None
            reasons = device.slowdown_reasons()
            is_throttled = None if reasons is None else bool(reasons & _THROTTLED)
            load = DeviceLoad(self._other_processes(device), device.clock_mhz(), is_throttled)
        except Exception:
            # The load is only evidence, and no failure of a driver should cost the capture.
            return None
        return None if load == DeviceLoad() else load

    def _device(self) -> NvmlDevice | None:
        index = main_device()
        if index is None or torch.version.hip:
            return None
        if index not in self._devices:
            self._devices[index] = NvmlDevice.find(str(torch.cuda.get_device_properties(index).uuid))
        return self._devices[index]

    def _other_processes(self, device: NvmlDevice) -> int | None:
        """Count those that run kernels. One that only holds memory, such as an idle notebook, slows nothing."""
        listed = device.processes()
        if not listed:
            # This process is on the GPU, so the driver hides processes.
            return None
        if len(listed) == 1:
            return 0
        working = device.working_processes(time.time_ns() // 1000 - _SAMPLE_PERIOD_US)
        if working is None:
            return None
        if os.getpid() in listed:
            others = [pid for pid in working if pid != os.getpid() and not _is_sibling_rank(pid)]
            return max(len(others) - self._companions, 0)
        # In a container the ids are the host's, so only their number tells anything.
        surplus = len(working) - 1 - self._companions
        if surplus <= 0:
            return 0
        siblings = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
        return surplus - siblings if surplus > siblings else None


def _is_sibling_rank(pid: int) -> bool:
    if "LOCAL_RANK" not in os.environ:
        return False
    try:
        parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return False
    # Some launchers start the other ranks from rank 0.
    return parent in (os.getppid(), os.getpid()) or pid == os.getppid()
