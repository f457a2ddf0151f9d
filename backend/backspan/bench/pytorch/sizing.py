"""Works out from a few directions how many fit in memory at once, and whether all of them fit in the time."""

import math
from collections.abc import Callable

import torch

from backspan.bench.pytorch.meters import peak_bytes, timed_s
from backspan.bench.pytorch.modes import Run
from backspan.bench.pytorch.problem import Problem, as_real
from backspan.bench.setbacks import Setback, amount, seconds

# So few directions are tried at once, as probing would cost more than they do.
_FEW = 8
_MOST_CHUNK_BYTES = 512 << 20
# Its chunks, the whole that they are joined into, and the result of reverse mode.
_COPIES = 3
# A shorter probe says too little.
_TELLING_S = 0.1


def room_bytes(problem: Problem, host_limit_bytes: int) -> int:
    devices = {tensor.device for tensor in problem.inputs if tensor.is_cuda}
    spare = [
        torch.cuda.mem_get_info(one)[0] + torch.cuda.memory_reserved(one) - torch.cuda.memory_allocated(one)
        for one in devices
    ]
    return int(min(spare, default=host_limit_bytes))


def check_room(problem: Problem, room: int) -> None:
    size_bytes = problem.rows * sum(as_real(tensor).nbytes for tensor in problem.inputs)
    if problem.rows > 1 and _COPIES * size_bytes > room:
        raise Setback(
            "memory",
            f"The Jacobian, {problem.rows:,} by {sum(problem.widths):,}, takes {amount(size_bytes)}, and computing "
            f"and checking it {_COPIES} times that. The memory limit is {amount(room)}. "
            "To time a gradient, return a scalar.",
        )


def choose_chunk(run: Run, count: int, room: int) -> int:
    if count <= _FEW:
        return count
    each_bytes = (peak_bytes(lambda: run(range(2), 2, lambda: None)) or 0) // 2
    most = max(min(room // 4, _MOST_CHUNK_BYTES) // max(each_bytes, 1), 1)
    return math.ceil(count / math.ceil(count / most))


def check_time(run: Run, count: int, chunk: int, limit_s: float, noun: str) -> None:
    def probe(directions: int) -> Callable[[], object]:
        return lambda: run(range(directions), chunk, lambda: None)

    if count <= _FEW:
        return
    tried, tried_s = 1, timed_s(probe(1))
    while (more := 4 * tried) < count / 2:
        more_s = timed_s(probe(more))
        predicted_s = more_s + (more_s - tried_s) / (more - tried) * (count - more)
        # Until the time doubles it is mostly that of a pass, however many directions the pass has.
        if more_s > max(2 * tried_s, _TELLING_S):
            if predicted_s <= limit_s:
                return
            if predicted_s > 3 * limit_s or more_s > limit_s / 10:
                raise Setback(
                    "time",
                    f"Its {count:,} {noun} would take about {seconds(float(f'{predicted_s:.2g}'))}, going by the "
                    f"first {more:,}. The limit for one call is {seconds(limit_s)}.",
                )
        tried, tried_s = more, more_s
