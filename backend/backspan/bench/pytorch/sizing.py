"""Probes a few rows or columns of the Jacobian, to choose a chunk size and to predict the time for all of them."""

import math
from collections.abc import Callable

import torch

from backspan.bench.errors import MeasurementError, format_bytes, format_seconds
from backspan.bench.pytorch.measure import peak_bytes, timed_s
from backspan.bench.pytorch.modes import Run
from backspan.bench.pytorch.problem import Problem, as_real
from backspan.capture.hooks.accelerator import reserved_bytes

# Up to this many directions are computed with no probe, which would cost more than they do.
_MAX_UNPROBED_DIRECTIONS = 8
_MAX_CHUNK_BYTES = 512 << 20
# The Jacobian is held three times: as chunks, joined into a whole, and as the reference from reverse mode.
_COPIES = 3
# A shorter probe is too noisy to extrapolate from.
_MIN_PROBE_S = 0.1


def available_memory_bytes(problem: Problem, host_limit_bytes: int) -> int:
    """Return the least free memory among the inputs' GPUs, or the host's limit if they are on the CPU."""
    devices = {tensor.device.index for tensor in problem.inputs if tensor.is_cuda}
    return min(map(_spare_bytes, devices), default=host_limit_bytes)


def _spare_bytes(device: int) -> int:
    reserved = reserved_bytes(device)
    return torch.cuda.mem_get_info(device)[0] + (reserved - torch.cuda.memory_allocated(device) if reserved else 0)


def check_memory(problem: Problem, available_bytes: int) -> None:
    size_bytes = problem.rows * sum(as_real(tensor).nbytes for tensor in problem.inputs)
    if problem.rows > 1 and _COPIES * size_bytes > available_bytes:
        raise MeasurementError(
            "memory",
            f"The Jacobian, {problem.rows:,} by {sum(problem.widths):,}, takes {format_bytes(size_bytes)}, and "
            f"computing and checking it {_COPIES} times that. The memory limit is {format_bytes(available_bytes)}. "
            "To time a gradient, return a scalar.",
        )


def choose_chunk(run: Run, count: int, available_bytes: int) -> int:
    """Return how many of the `count` directions to compute in one pass, so that the chunks fit and are even."""
    if count <= _MAX_UNPROBED_DIRECTIONS:
        return count
    each_bytes = (peak_bytes(lambda: run(range(2), 2, lambda: None)) or 0) // 2
    max_chunk = max(min(available_bytes // 4, _MAX_CHUNK_BYTES) // max(each_bytes, 1), 1)
    return math.ceil(count / math.ceil(count / max_chunk))


def check_time(run: Run, count: int, chunk: int, limit_s: float, noun: str) -> None:
    """Raise MeasurementError if growing probes predict that all `count` directions take over `limit_s`."""

    def probe(directions: int) -> Callable[[], object]:
        return lambda: run(range(directions), chunk, lambda: None)

    if count <= _MAX_UNPROBED_DIRECTIONS:
        return
    tried, tried_s = 1, timed_s(probe(1))
    while (more := 4 * tried) < count / 2:
        more_s = timed_s(probe(more))
        predicted_s = more_s + (more_s - tried_s) / (more - tried) * (count - more)
        # Until the time doubles, it is mostly the fixed cost of a pass and says little about each direction's cost.
        if more_s > max(2 * tried_s, _MIN_PROBE_S):
            if predicted_s <= limit_s:
                return
            if predicted_s > 3 * limit_s or more_s > limit_s / 10:
                raise MeasurementError(
                    "time",
                    f"Its {count:,} {noun} would take about {format_seconds(float(f'{predicted_s:.2g}'))}, going by "
                    f"the first {more:,}. The limit for one call is {format_seconds(limit_s)}.",
                )
        tried, tried_s = more, more_s
