"""Times steps that run with no profiler."""

import time
from itertools import pairwise

import torch

from backspan.capture.hooks.accelerator import devices_in_use, require_supported_accelerator


def synchronize() -> None:
    """Wait for the work of all devices in use. Raise InputError for a kind of device that cannot be timed."""
    require_supported_accelerator()
    for device in devices_in_use():
        torch.cuda.synchronize(device)


class StepClock:
    """Times steps by the host's clock, or on a GPU by CUDA events, since a step there ends when its work does.

    Synchronising after each step would keep the host from running ahead, and so lengthen the step.
    """

    def __init__(self) -> None:
        require_supported_accelerator()
        self._events: dict[int, list[torch.cuda.Event]] = {device: [] for device in devices_in_use()}
        self._ticks_ns: list[int] = []

    def tick(self) -> None:
        self._ticks_ns.append(time.perf_counter_ns())
        for device, events in self._events.items():
            events.append(torch.cuda.Event(enable_timing=True))
            events[-1].record(torch.cuda.current_stream(device))

    def steps_us(self) -> list[float]:
        """Return each step's duration. With several devices, these are from the one that took longest in total."""
        on_host = [(end - start) / 1e3 for start, end in pairwise(self._ticks_ns)]
        return max(map(_between_us, self._events.values()), key=sum, default=on_host)


def _between_us(events: list[torch.cuda.Event]) -> list[float]:
    for event in events:
        event.synchronize()
    return [start.elapsed_time(end) * 1e3 for start, end in pairwise(events)]
