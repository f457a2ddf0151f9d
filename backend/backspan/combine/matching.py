"""Finds which calls of different ranks are one and the same collective."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from backspan.analysis.attribution.collectives import WHOLE_GROUP, Collectives
from backspan.combine.unnamed_groups import Round, groups_by_time

# All ranks of a group pass the same number of bytes to these.
_EVEN_SIZED = frozenset(("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"))


@dataclass
class Matches:
    # Each round has the calls of one process group in one step. Position i of every rank's list is one collective.
    rounds: list[Round] = field(default_factory=list)
    # The number of each round's step.
    steps: list[int] = field(default_factory=list)
    # For each step: the ranks with a collective that could not be matched, or with none at all. A step is absent if
    # there is no such rank. The rounds of the other steps are right, but may lack the rank that came last.
    unmatched: dict[int, set[int]] = field(default_factory=dict)
    # The least number of ranks that the job has. If it exceeds the ranks that were given, rounds may lack a rank too.
    job_size: int = 0
    # The sets of ranks that were told apart by their collectives, where the traces name no process group.
    inferred_groups: list[tuple[int, ...]] = field(default_factory=list)


def match_collectives(ranks: dict[int, Collectives]) -> Matches:
    """Match calls by their process group, step and order. Sends and receives are not matched."""
    sizes = [found.world_size or 0 for found in ranks.values()]
    sizes += [row.group_size or 0 for found in ranks.values() for row in found.rows]
    matches = Matches(job_size=max([max(ranks, default=-1) + 1, *sizes]))
    listed = _calls_by_group_and_step(ranks)
    unnamed: defaultdict[tuple[int, ...], dict[int, Round]] = defaultdict(dict)
    for (group, step), calls in listed.items():
        for alike in _alike(ranks, calls, is_named=group is not None):
            if group is None:
                unnamed[tuple(alike)][step] = alike
            else:
                _add(matches, ranks, step, alike)
    for members, by_step in unnamed.items():
        # Fewer than four ranks cannot form two groups.
        groups = groups_by_time(ranks, list(by_step.values())) if matches.job_size >= 4 else [members]
        for step, calls in by_step.items():
            for one in groups:
                part = {rank: calls[rank] for rank in one}
                if _add(matches, ranks, step, part) and len(part) < len(listed[None, step]):
                    matches.inferred_groups.append(one)
    matches.inferred_groups = sorted(set(matches.inferred_groups))
    _note_unmatched(matches, ranks, listed)
    return matches


def _calls_by_group_and_step(ranks: dict[int, Collectives]) -> dict[tuple[str | None, int], Round]:
    listed: defaultdict[tuple[str | None, int], Round] = defaultdict(dict)
    for rank, found in ranks.items():
        is_shared = [row.name in WHOLE_GROUP and row.group_size != 1 for row in found.rows]
        kept = np.flatnonzero(np.array(is_shared, np.bool_)[found.row])
        for call, row, step in zip(kept.tolist(), found.row[kept].tolist(), found.step[kept].tolist(), strict=True):
            listed[found.groups[row], step].setdefault(rank, []).append(call)
    return listed


def _alike(ranks: dict[int, Collectives], calls: Round, is_named: bool) -> list[Round]:
    """Divide the ranks into those that ran the same collectives. A named group cannot be divided."""
    rows = {rank: [ranks[rank].rows[row] for row in ranks[rank].row[own].tolist()] for rank, own in calls.items()}
    by_names: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for rank, own in rows.items():
        by_names[tuple(row.name for row in own)].append(rank)
    if is_named:
        return [calls] if len(by_names) == 1 else []
    classes: defaultdict[object, Round] = defaultdict(dict)
    for index, (names, members) in enumerate(by_names.items()):
        sized = [
            at
            for at, name in enumerate(names)
            if name in _EVEN_SIZED and all(rows[rank][at].bytes is not None for rank in members)
        ]
        for rank in members:
            classes[index, tuple(rows[rank][at].bytes for at in sized)][rank] = calls[rank]
    if len(classes) == 1:
        return [calls]
    # Traces that lost the same events are alike too, without being a group.
    return [alike for alike in classes.values() if not all(ranks[rank].has_lost_events for rank in alike)]


def _add(matches: Matches, ranks: dict[int, Collectives], step: int, calls: Round) -> bool:
    """Add a round, unless it has a single rank or more ranks than its collectives say that their group has."""
    if len(calls) < 2 or len(calls) > min(_group_sizes(ranks, calls), default=len(calls)):
        return False
    matches.rounds.append(calls)
    matches.steps.append(step)
    return True


def _group_sizes(ranks: dict[int, Collectives], calls: Round) -> set[int]:
    rank, own = next(iter(calls.items()))
    return {size for row in set(ranks[rank].row[own].tolist()) if (size := ranks[rank].rows[row].group_size)}


def _note_unmatched(
    matches: Matches, ranks: dict[int, Collectives], listed: dict[tuple[str | None, int], Round]
) -> None:
    # For each step: how many of each rank's calls are in no round.
    left: defaultdict[int, defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
    for (_, step), calls in listed.items():
        for rank, own in calls.items():
            left[step][rank] += len(own)
    short: defaultdict[int, set[int]] = defaultdict(set)
    for step, calls in zip(matches.steps, matches.rounds, strict=True):
        for rank, own in calls.items():
            left[step][rank] -= len(own)
        if len(calls) < min(_group_sizes(ranks, calls), default=0):
            short[step] |= calls.keys()
    for step, counts in left.items():
        # A round that is short of a rank does not tell which, so its own ranks are named only if no other is.
        if lacking := {rank for rank in ranks if counts.get(rank, 1)} or short[step]:
            matches.unmatched[step] = lacking
