"""Compares ranks by how long each spent in the same collectives.

A collective ends on all ranks together, so the rank with the shortest came last and the others waited for the
difference. That needs only durations, so it holds however far apart the hosts' clocks are.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np

from backspan.analysis.attribution.collectives import Collectives
from backspan.analysis.intervals import Intervals
from backspan.combine.matching import Matches
from backspan.model.columns import Ints


@dataclass
class Lateness:
    """One rank's part in the collectives that could be matched."""

    steps: set[int] = field(default_factory=set)
    came_last: int = 0
    # How much less time per step it spent in them than the median of the other ranks.
    late_ns: float = 0
    # For each collective: its index among the rank's calls, and how long the rank waited in it.
    calls: list[int] = field(default_factory=list)
    wait_ns: list[int] = field(default_factory=list)


def time_in(found: Collectives, calls: list[int] | slice, duration_ns: Ints | None = None) -> int:
    """Return the nanoseconds that these calls cover. Collectives that overlap count once."""
    start_ns = found.start_ns[calls]
    return Intervals.union(
        start_ns, start_ns + (found.duration_ns[calls] if duration_ns is None else duration_ns)
    ).total_ns


def find_lateness(ranks: dict[int, Collectives], matches: Matches, left_out: Container[int]) -> dict[int, Lateness]:
    """Return each rank's lateness, over all steps but those that are `left_out`."""
    late: defaultdict[int, Lateness] = defaultdict(Lateness)
    # For each set of ranks: each one's time in collectives. It is summed first, so random lateness cancels.
    spent_ns: defaultdict[tuple[int, ...], defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
    for step, members in zip(matches.steps, matches.rounds, strict=True):
        if step in left_out:
            continue
        duration_ns = np.array([ranks[rank].duration_ns[calls] for rank, calls in members.items()])
        for (rank, calls), wait_ns in zip(members.items(), duration_ns - duration_ns.min(0), strict=True):
            own = late[rank]
            own.steps.add(step)
            own.came_last += int(np.count_nonzero(wait_ns == 0))
            own.calls += calls
            own.wait_ns += wait_ns.tolist()
            spent_ns[tuple(members)][rank] += time_in(ranks[rank], calls)
    for by_rank in spent_ns.values():
        totals_ns = np.array(list(by_rank.values()))
        for index, rank in enumerate(by_rank):
            late[rank].late_ns += float(np.median(np.delete(totals_ns, index)) - totals_ns[index]) / len(
                late[rank].steps
            )
    return dict(late)
