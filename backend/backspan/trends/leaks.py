"""Finds memory that keeps growing, and the variable that holds it."""

import statistics
from collections.abc import Iterator
from itertools import pairwise

from backspan.model.units import size
from backspan.model.watch import StepRange, WatchFinding
from backspan.trends.observations import Growth

_PARTS = 8
_LEAST_BYTES = 8 << 20
# Allocators and caches also grow for a while, so growth that no variable explains must be larger.
_LEAST_UNEXPLAINED_BYTES = 128 << 20
_HIGH_BYTES_AN_HOUR = 1 << 30


def find_leaks(ranges: list[StepRange], growths: list[Growth]) -> Iterator[WatchFinding]:
    steps = sum(one.count for one in ranges)
    timed = [one for one in ranges if one.mean_us]
    for pool, what in (("device_bytes", "The device's memory"), ("resident_bytes", "The process's memory")):
        rate = _steady_growth([(one.first_step, getattr(one, pool)) for one in timed if getattr(one, pool)])
        if rate * steps < _LEAST_BYTES:
            continue
        hourly = rate * 3.6e9 / statistics.mean(one.mean_us or 0 for one in timed)
        seen = f"{what} has grown steadily, by {size(rate)} a step or {size(hourly)} an hour."
        causes = [one for one in growths if (one.bytes_per_step or 0) >= rate / 5]
        causes = causes or [one for one in growths if one.holds_graphs]
        growths = [one for one in growths if one not in causes]
        for cause in causes:
            yield _finding(cause, seen, rate, hourly)
        if not causes and rate * steps >= _LEAST_UNEXPLAINED_BYTES:
            yield WatchFinding(
                "memory_leak",
                "medium",
                f"{what} grows by {size(rate)} a step",
                [seen, "No variable that the training loop can reach grows with it."],
                "Look in libraries' caches and in native code, for example with memray.",
            )


def _finding(cause: Growth, seen: str, rate: float, hourly: float) -> WatchFinding:
    evidence = [seen]
    if (cause.bytes_per_step or 0) < rate / 5:
        evidence.append(f"`{cause.name}` holds the autograd graphs of earlier steps.")
        advice = "Keep `.detach()` or `.item()` of the tensor, so that its graph is freed."
    else:
        rate = cause.bytes_per_step or rate
        evidence.append(f"`{cause.name}` gains about {size(rate)} a step.")
        advice = "Keep only what you need of each step, write it to disk, or bound it, as with `deque(maxlen=N)`."
    if len(cause.places) > 1:
        evidence.append(f"These lines add to it: {', '.join(f'{one.file}:{one.line}' for one in cause.places)}.")
    return WatchFinding(
        "memory_leak",
        "high" if hourly >= _HIGH_BYTES_AN_HOUR else "medium",
        f"`{cause.name}` keeps {size(rate)} more in each step",
        evidence,
        advice,
    ).at(cause.places[0] if len(cause.places) == 1 else None)


def _steady_growth(readings: list[tuple[int, int]]) -> float:
    """Return the bytes that a step adds, or 0 unless most parts of the job grew, and one of the last two did.

    Each part counts with its least reading, and the median ignores single jumps, such as a capture's.
    """
    if len(readings) <= _PARTS:
        return 0.0
    bounds = [len(readings) * part // (_PARTS + 1) for part in range(_PARTS + 2)]
    lows = [(readings[start][0], min(held for _, held in readings[start:end])) for start, end in pairwise(bounds)]
    rates = [(late - early) / (to - since) for (since, early), (to, late) in pairwise(lows)]
    rate = statistics.median(rates)
    growing = [one > rate / 3 for one in rates]
    return rate if rate > 0 and sum(growing) >= _PARTS - 2 and any(growing[-2:]) else 0.0
