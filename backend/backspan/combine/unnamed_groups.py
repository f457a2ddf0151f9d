"""Tells process groups apart by the times of their collectives, for traces that do not name the groups.

The ranks of one group leave a collective together, and none leaves before all have entered. That can be checked without
a shared clock, since the distance between two clocks is the same at every collective.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from backspan.analysis.attribution.collectives import Collectives
from backspan.model.columns import Ints

# For each rank: indexes into its calls.
Round: TypeAlias = dict[int, list[int]]
_Groups: TypeAlias = list[tuple[int, ...]]

# A rank may leave a broadcast or a reduce before another has entered.
_BLOCKS_ALL = frozenset(("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"))
# Ends count as simultaneous within the error of a device's clock, or within a time slice of the host's scheduler.
_DEVICE_JITTER_NS, _HOST_JITTER_NS = 100_000, 5_000_000
_DRIFT = 50e-6
# Ends also count as simultaneous within this share of the collective's duration.
_TOGETHER = 0.1
# The shares of the time in collectives that must speak against one group, and for any one division of it.
_AGAINST, _FOR_DIVISION = 0.2, 0.05


@dataclass
class _Times:
    """Each array has a row for each rank and a column for each collective, on the rank's own clock."""

    start_ns: Ints
    end_ns: Ints
    step_start_ns: Ints
    on_host: bool


def groups_by_time(ranks: dict[int, Collectives], rounds: list[Round]) -> _Groups:
    """Divide ranks that ran the same collectives into groups. Where the times fit no division, each rank is alone."""
    members = tuple(rounds[0])
    times = _times(ranks, rounds) if len(members) > 1 else None
    if times is None:
        return [members]
    clocks = _clocks(times, [ranks[rank].host for rank in members])
    parts = _divide(times, clocks)
    # Each process aligns its device's clock by itself, so even the ranks of one host can be off by a constant.
    if not parts and not times.on_host:
        parts = _divide(times, np.arange(len(members)))
    if not parts:
        return [(rank,) for rank in members]
    if len(parts) == 1:
        return [members]
    return [
        group
        for part in parts
        for group in groups_by_time(ranks, [{members[at]: calls[members[at]] for at in part} for calls in rounds])
    ]


def _times(ranks: dict[int, Collectives], rounds: list[Round]) -> _Times | None:
    rows = []
    for rank in rounds[0]:
        found = ranks[rank]
        calls = np.concatenate([one[rank] for one in rounds])
        calls = calls[np.array([row.name in _BLOCKS_ALL for row in found.rows])[found.row[calls]]]
        if found.clock_start_ns is None or not len(calls):
            return None
        start_ns = found.start_ns[calls] + found.clock_start_ns
        rows.append((start_ns, start_ns + found.duration_ns[calls], found.step_start_ns[calls] + found.clock_start_ns))
    start_ns, end_ns, step_start_ns = np.array(rows).swapaxes(0, 1)
    return _Times(start_ns, end_ns, step_start_ns, any(ranks[rank].on_host for rank in rounds[0]))


def _clocks(times: _Times, hosts: list[str | None]) -> Ints:
    """Number the ranks' clocks. Ranks share one if they share a host, or if they start together but end apart."""
    start_ns, step_start_ns, end_ns = (
        np.median(np.ptp(one, axis=0)) for one in (times.start_ns, times.step_start_ns, times.end_ns)
    )
    if min(start_ns, step_start_ns) < _TOGETHER * end_ns:
        return np.zeros(len(hosts), np.int64)
    first: dict[str, int] = {}
    return np.array([at if host is None else first.setdefault(host, at) for at, host in enumerate(hosts)])


def _divide(times: _Times, clocks: Ints) -> _Groups:
    """Return the groups as positions among the ranks. There are none if the times fit neither one group nor several."""
    offset_ns = np.zeros((len(clocks), 1), np.int64)
    for clock in set(clocks.tolist()) - {clocks[0]}:
        offset_ns[clocks == clock] = int(np.median(times.end_ns[clocks == clock] - times.end_ns[0]))
    start_ns, end_ns = times.start_ns - offset_ns, times.end_ns - offset_ns
    longest_ns = (end_ns - start_ns).max(0)
    error_ns = _DEVICE_JITTER_NS + _DRIFT * np.ptp(end_ns[0]) * clocks.any()
    least_gap_ns = np.maximum(_TOGETHER * longest_ns, max(error_ns, _HOST_JITTER_NS * times.on_host))
    order = np.argsort(end_ns, axis=0)
    gaps_ns = np.diff(np.take_along_axis(end_ns, order, 0), axis=0)
    is_impossible = start_ns.max(0) > end_ns.min(0) + error_ns
    is_cut = (gaps_ns > least_gap_ns) | (is_impossible & (gaps_ns == gaps_ns.max(0)))

    against_ns = 0
    support_ns: defaultdict[tuple[int, ...], int] = defaultdict(int)
    for at in np.flatnonzero(is_cut.any(0)).tolist():
        part = np.empty(len(clocks), np.int64)
        part[order[:, at]] = np.append(0, np.cumsum(is_cut[:, at]))
        # One rank that ends apart from the others was more likely held up than in a group of its own.
        sizes = np.bincount(part)
        is_scattered = len(clocks) > 2 and 2 * sizes.max() <= len(clocks)
        if sizes.min() > 1:
            first: dict[int, int] = {}
            support_ns[tuple(first.setdefault(one, len(first)) for one in part.tolist())] += longest_ns[at]
        against_ns += longest_ns[at] * (sizes.min() > 1 or is_scattered or is_impossible[at])
    if against_ns <= _AGAINST * longest_ns.sum():
        return [tuple(range(len(clocks)))]
    divisions = [division for division, ns in support_ns.items() if ns >= _FOR_DIVISION * against_ns]
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for at in range(len(clocks)) if divisions else ():
        groups[tuple(division[at] for division in divisions)].append(at)
    return [tuple(group) for group in groups.values()]
