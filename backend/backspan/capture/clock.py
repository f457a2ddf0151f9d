"""Times steps that run with no profiler."""

import time
from itertools import pairwise

import torch


def synchronize() -> None:
    """Wait for every device that holds this process's memory. Touching the others would create contexts there."""
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(device):
                torch.cuda.synchronize(device)


class StepClock:
    """On a GPU a step ends when its work does, and events say when that is.

    Synchronising after each step would keep the host from running ahead, and so lengthen the step.
    """

    def __init__(self) -> None:
        self._on_device = torch.cuda.is_initialized()
        self._events: list[torch.cuda.Event] = []
        self._ticks_ns: list[int] = []

    def tick(self) -> None:
        if self._on_device:
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()
        else:
            self._ticks_ns.append(time.perf_counter_ns())

    def steps_us(self) -> list[float]:
        for event in self._events:
            event.synchronize()
        if self._on_device:
            return [start.elapsed_time(end) * 1e3 for start, end in pairwise(self._events)]
        return [(end - start) / 1e3 for start, end in pairwise(self._ticks_ns)]
