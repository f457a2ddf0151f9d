"""Turns a trace's microseconds into exact nanoseconds, and tells which times are impossible."""

from decimal import Decimal
from typing import Any

import numpy as np

from backspan.recording import NONE, Ints, Mask

_LATEST_US = 4e15
_MINUTE_NS = 60 * 10**9


def to_ns(times_us: list[Any]) -> Ints:
    """-1 for a time that is missing, negative or absurd."""
    if any(isinstance(time, Decimal) for time in times_us[:100]) or isinstance(next(reversed(times_us), 0), Decimal):
        return np.fromiter(map(_decimal_ns, times_us), np.int64, len(times_us))
    approximate = np.array(times_us, np.float64)
    possible = (approximate >= 0) & (approximate < _LATEST_US)
    fraction, whole = np.modf(np.where(possible, approximate, 0))
    return np.where(possible, whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64), NONE)


def _decimal_ns(time_us: Decimal | None) -> int:
    return int(time_us * 1000) if time_us is not None and time_us.is_finite() and 0 <= time_us < 4 * 10**15 else NONE


def possible(start_ns: Ints, end_ns: Ints, on_device: Mask) -> Mask:
    """Besides negative times and durations, those that lie absurdly far from all the others are impossible."""
    sound: Mask = (start_ns >= 0) & (end_ns >= start_ns)
    if not sound.any():
        return sound
    # A record whose time the driver lost is written with zero.
    timed = sound & (start_ns > 0)
    sample_ns = np.sort(start_ns[timed if timed.any() else sound][:: max(len(sound) // 10_000, 1)])
    first_ns, last_ns = int(sample_ns[len(sample_ns) // 10]), int(sample_ns[-1 - len(sample_ns) // 10])
    margin_ns = min(max(1000 * (last_ns - first_ns), 10 * _MINUTE_NS), 2**61)
    sound &= (start_ns >= first_ns - margin_ns) & (end_ns <= last_ns + margin_ns)
    if (timed := timed & sound).any():
        earliest_ns = int(start_ns[timed].min())
        if earliest_ns > 100 * max(int(end_ns[timed].max()) - earliest_ns, 1):
            sound &= (start_ns > 0) | (end_ns >= earliest_ns) & ~on_device
    host = sound & ~on_device
    if host.any():
        # The profiler waits for the device before it stops, so device work lies close to the host's.
        first_ns, last_ns = int(start_ns[host].min()), int(end_ns[host].max())
        margin_ns = min(max(100 * (last_ns - first_ns), _MINUTE_NS // 6), 2**61)
        astray = sound & on_device & ((start_ns < first_ns - margin_ns) | (end_ns > last_ns + margin_ns))
        if 2 * np.count_nonzero(astray) <= np.count_nonzero(sound & on_device):
            sound &= ~astray
        if first_ns > 0:
            sound &= start_ns > 0
    return sound
