"""Measures the time and the memory of a call."""

import statistics
import time
from collections.abc import Callable
from itertools import accumulate

import torch

from backspan.capture.hooks.accelerator import devices_in_use, reserved_bytes
from backspan.capture.steps.clock import synchronize

_TURN_S = 0.03


def timed_s(call: Callable[[], object]) -> float:
    synchronize()
    started = time.perf_counter()
    call()
    synchronize()
    return time.perf_counter() - started


def turn_us(call: Callable[[], object]) -> float:
    """Repeat the call for one short turn, and return its median time.

    The first call finds another strategy's data in the caches, so it counts only if there is no time for a second.
    """
    times_s = [timed_s(call)]
    deadline = time.perf_counter() + _TURN_S
    while times_s[0] < 5 * _TURN_S and time.perf_counter() < deadline:
        times_s.append(timed_s(call))
    return statistics.median(times_s[1:] or times_s) * 1e6


def peak_bytes(call: Callable[[], object]) -> int | None:
    """Return the peak tensor memory that the call adds: on the GPUs if any is in use, and otherwise on the host."""
    if used := devices_in_use():
        if not all(map(reserved_bytes, used)):
            return None
        for device in used:
            torch.cuda.reset_peak_memory_stats(device)
        before = sum(map(torch.cuda.memory_allocated, used))
        call()
        return sum(map(torch.cuda.max_memory_allocated, used)) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        # Recording ops would only cost time and memory. Allocations are recorded without them.
        torch._C._autograd._enable_record_function(False)
        try:
            call()
        finally:
            torch._C._autograd._enable_record_function(True)
    assert profile.kineto_results is not None
    events = [(one.start_ns(), one.nbytes()) for one in profile.kineto_results.events() if one.name() == "[memory]"]
    return max(accumulate(change for _, change in sorted(events, key=lambda event: event[0])), default=None)
