"""Compares ranks by how long each spent in the same collectives.

A collective ends on all ranks together, so the rank with the shortest came last and the others waited for the
difference. That needs only durations, so it holds however far apart the hosts' clocks are.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from backspan.analysis.collectives import SYMMETRIC, Collectives


@dataclass
class Lateness:
    """One rank's sums over the collectives that could be matched."""

    steps: set[int] = field(default_factory=set)
    matched: int = 0
    came_last: int = 0
    # How much less time than the median of the other ranks it spent in them.
    late_ns: float = 0
    wait_ns_by_row: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))


def compare_ranks(ranks: dict[int, Collectives]) -> tuple[dict[int, Lateness], list[str]]:
    # For each process group and step: each rank's calls, in order.
    rounds: defaultdict[tuple[str | None, int], dict[int, list[int]]] = defaultdict(dict)
    for rank, found in ranks.items():
        kept = np.flatnonzero(np.array([row.name in SYMMETRIC for row in found.rows], np.bool_)[found.row])
        for call, row, step in zip(kept.tolist(), found.row[kept].tolist(), found.step[kept].tolist(), strict=True):
            rounds[found.groups[row], step].setdefault(rank, []).append(call)

    late: defaultdict[int, Lateness] = defaultdict(Lateness)
    unmatched = 0
    for (_, step), members in rounds.items():
        names = {tuple(ranks[rank].rows[row].name for row in ranks[rank].row[calls]) for rank, calls in members.items()}
        unmatched += len(names) > 1
        if len(members) < 2 or len(names) > 1:
            continue
        duration_ns = np.array([ranks[rank].duration_ns[calls] for rank, calls in members.items()], np.float64)
        total_ns, wait_ns = duration_ns.sum(1), duration_ns - duration_ns.min(0)
        for index, (rank, calls) in enumerate(members.items()):
            own = late[rank]
            own.steps.add(step)
            own.matched += len(calls)
            own.came_last += int(np.count_nonzero(wait_ns[index] == 0))
            own.late_ns += float(np.median(np.delete(total_ns, index)) - total_ns[index])
            for row, waited_ns in zip(ranks[rank].row[calls].tolist(), wait_ns[index].tolist(), strict=True):
                own.wait_ns_by_row[row] += waited_ns
    return dict(late), _warnings(unmatched, bool(late))


def _warnings(unmatched: int, any_matched: bool) -> list[str]:
    if not any_matched:
        cause = "they ran different ones" if unmatched else "no step has some on two ranks"
        return [f"The ranks' collectives could not be matched, since {cause}. Waits and the straggler are unknown."]
    if unmatched:
        return [f"In {unmatched} steps or process groups the ranks ran different collectives, which are not compared."]
    return []
