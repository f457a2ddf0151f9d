"""Joins the schedules of a run's ranks at their collectives.

A collective is a wait and then a transfer. The transfer is its shortest duration over the ranks, and starts when the
last has arrived. That needs only durations, so the ranks need no common clock.
"""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from backspan.analysis.attribution.collectives import Collectives
from backspan.combine.unnamed_groups import Round
from backspan.model.columns import NONE, Ints, distinct, pick
from backspan.model.schedule import ORIGIN, Cause, Parts, Schedule, TaskKind, Tasks

# No rank can finish one of these before all have arrived. In the others, some ranks need not wait.
_FOR_ALL = frozenset(("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"))
_LEAST_WAIT_NS, _LEAST_HOST_WAIT_NS = 50_000, 1_000_000
# The share of a rank's steps that may pass in communication whose waiting is unknown.
_MOST_UNTIED = 0.1
_Label = TypeVar("_Label", bound=Hashable)


@dataclass
class RankTasks:
    """One rank's schedule, and the task of each of its collectives."""

    schedule: Schedule
    collectives: Collectives
    tasks: Ints


@dataclass
class Joined:
    schedule: Schedule
    # For each part, its index among the parts of all members, one member after the other.
    source: Ints


@dataclass
class _Tie:
    """One collective. It holds the transfers of all its ranks, of those that are awaited, and of those that wait."""

    members: Ints
    awaited: Ints
    waiting: Ints
    transfer_ns: int


def join_schedules(members: dict[int, RankTasks], rounds: list[Round]) -> Joined | None:
    """Return None if much of the ranks' waiting for each other cannot be followed, as in a pipeline."""
    schedules = [member.schedule for member in members.values()]
    first = np.cumsum([0, *(len(one.tasks) for one in schedules)])
    whole = _side_by_side(schedules, first, list(members))
    tasks, parts = whole.tasks, whole.parts
    end_ns = tasks.end_ns
    ties = _ties(members, dict(zip(members, first.tolist(), strict=False)), rounds, end_ns)
    runs, kept = _order(tasks, first, ties)
    if not (_note_ties(whole, kept) and _are_connected(tasks, kept, len(members))):
        return None

    joins, order, count = [], [], len(tasks)
    for run in runs:
        if isinstance(run, _Tie):
            joins.append(_join(tasks, parts, run, end_ns, count))
            run = range(count, count := count + len(run.awaited))
        order.append(np.arange(run.start, run.stop))
    tasks = Tasks.join([tasks, *joins])
    number = np.empty(count, np.int32)
    number[np.concatenate(order)] = np.arange(count)
    tasks.keep(np.concatenate(order))
    tasks.previous, tasks.awaited, parts.task = number[tasks.previous], pick(number, tasks.awaited), number[parts.task]
    for steps in whole.ranks:
        steps.begin, steps.end = number[steps.begin].tolist(), number[steps.end].tolist()
    source = np.argsort(parts.task, kind="stable")
    return Joined(replace(whole, tasks=tasks, parts=parts.select(source)), source)


def _note_ties(whole: Schedule, ties: list[_Tie]) -> bool:
    """Note each rank's steps that are tied to others. Return whether little of their communication is left untied."""
    tasks, parts = whole.tasks, whole.parts
    is_tied = np.zeros(len(tasks), np.bool_)
    is_tied[np.concatenate([tasks.previous[:0], *(tie.members for tie in ties)])] = True
    # On the host's clock, the ops that launch a collective count as communication too.
    is_lone = (parts.cause == Cause.COMMUNICATION) & ~is_tied[parts.task]
    is_lone &= (parts.kernel != NONE) | (parts.duration_ns >= _LEAST_HOST_WAIT_NS)
    tied, lone = np.flatnonzero(is_tied), np.flatnonzero(is_lone)
    for index, steps in enumerate(whole.ranks):
        shared = distinct(tasks.step[tied[tasks.rank[tied] == index]])
        # A collective can run in a step although it was called before the first, or after the last.
        shared = shared[shared != NONE]
        own = lone[tasks.rank[parts.task[lone]] == index]
        own = own[np.isin(tasks.step[parts.task[own]], shared)]
        steps.shared, steps.has_lone_collectives = shared.tolist(), bool(len(own))
        steps_ns = (tasks.end_ns[steps.end] - tasks.end_ns[steps.begin])[shared].sum()
        if not len(shared) or parts.duration_ns[own].sum() > _MOST_UNTIED * steps_ns:
            return False
    return True


def _are_connected(tasks: Tasks, ties: list[_Tie], count: int) -> bool:
    groups = {frozenset(tasks.rank[tie.members].tolist()) for tie in ties}
    reached = {0}
    while linked := {group for group in groups if group & reached}:
        reached, groups = reached.union(*linked), groups - linked
    return len(reached) == count


def _side_by_side(schedules: list[Schedule], first: Ints, ranks: list[int]) -> Schedule:
    """Put the schedules into one, with common labels and nothing yet between them."""
    sites, site = _merged([one.sites for one in schedules])
    modules, module = _merged([one.modules for one in schedules])
    ranges, within = _merged([one.ranges for one in schedules])
    names, name = _merged([one.names for one in schedules])
    tasks, parts, steps = [], [], []
    for index, (one, shift) in enumerate(zip(schedules, first.tolist(), strict=False)):
        own, labelled = one.tasks, one.parts
        previous = np.append(ORIGIN, own.previous[1:] + shift)
        awaited = np.where(own.awaited == NONE, NONE, own.awaited + shift)
        tasks.append(replace(own, previous=previous, awaited=awaited, rank=np.full(len(own), index, np.int32)))
        labels = {"site": pick(site[index], labelled.site), "module": pick(module[index], labelled.module)}
        labels |= {"range": pick(within[index], labelled.range)}
        labels |= {"op": pick(name[index], labelled.op), "kernel": pick(name[index], labelled.kernel)}
        parts.append(replace(labelled, task=labelled.task + shift, **labels))
        begin, end = ([task + shift for task in edge] for edge in (one.ranks[0].begin, one.ranks[0].end))
        steps.append(replace(one.ranks[0], rank=ranks[index], begin=begin, end=end))
    are_lines = all(one.sites_are_lines for one in schedules)
    return Schedule(Tasks.join(tasks), Parts.join(parts), steps, sites, are_lines, modules, names, ranges)


def _merged(lists: Sequence[Sequence[_Label]]) -> tuple[list[_Label], list[Ints]]:
    ids: dict[_Label, int] = {}
    places: list[Ints] = [np.array([ids.setdefault(label, len(ids)) for label in labels], np.int32) for labels in lists]
    return list(ids), places


def _ties(members: dict[int, RankTasks], first: dict[int, int], rounds: list[Round], end_ns: Ints) -> list[_Tie]:
    ties = []
    for calls in rounds:
        own = np.array([members[rank].tasks[indexes] for rank, indexes in calls.items()])
        transfers = own + np.array([first[rank] for rank in calls])[:, None]
        found, indexes = next((members[rank].collectives, indexes) for rank, indexes in calls.items())
        for at in np.flatnonzero((own != NONE).all(0)).tolist():
            # A transfer's previous task is its rank's arrival.
            transfer = transfers[:, at]
            duration_ns = end_ns[transfer] - end_ns[transfer - 1]
            least_ns = int(duration_ns.min())
            if found.rows[found.row[indexes[at]]].name in _FOR_ALL:
                ties.append(_Tie(transfer, transfer, transfer, least_ns))
            elif (waited := duration_ns - least_ns > max(least_ns, _LEAST_WAIT_NS)).any():
                ties.append(_Tie(transfer, transfer[[duration_ns.argmin()]], transfer[waited], least_ns))
            else:
                ties.append(_Tie(transfer, transfer[:0], transfer[:0], least_ns))
    return ties


def _order(tasks: Tasks, first: Ints, ties: list[_Tie]) -> tuple[list[range | _Tie], list[_Tie]]:
    """Run each rank until it must wait. Return runs of tasks and ties in an order that can be replayed, and the ties.

    Ranks that would wait for each other for ever were matched wrongly, and one of their ties is given up.
    """
    tie_of = {
        task: at
        for at, tie in enumerate(ties)
        if len(tie.awaited)
        for task in (*tie.awaited.tolist(), *tie.waiting.tolist())
    }
    stops = [deque[int]() for _ in first[1:]]
    for task in sorted(tie_of):
        stops[tasks.rank[task]].append(task)
    missing = [set(tie.awaited.tolist()) for tie in ties]
    position, ready, dropped = first[:-1].tolist(), deque(range(len(stops))), set()
    blocked: dict[int, list[int]] = {}
    runs: list[range | _Tie] = []
    while ready or blocked:
        if not ready:
            dropped.add(at := next(iter(blocked)))
            ready.extend(blocked.pop(at))
        rank = ready.popleft()
        stop = stops[rank].popleft() if stops[rank] else None
        runs.append(range(position[rank], int(first[rank + 1]) if stop is None else stop))
        if stop is None:
            continue
        position[rank], at = stop, tie_of[stop]
        if at not in dropped and missing[at]:
            missing[at].discard(stop)
            if missing[at]:
                blocked.setdefault(at, []).append(rank)
                continue
            runs.append(ties[at])
            ready.extend(blocked.pop(at, ()))
        ready.append(rank)
    return runs, [tie for at, tie in enumerate(ties) if at not in dropped]


def _join(tasks: Tasks, parts: Parts, tie: _Tie, end_ns: Ints, number: int) -> Tasks:
    """Return a chain of tasks, numbered from `number`, that ends with the last arrival. The transfers await it."""
    count = len(tie.awaited)
    # Each rank's own clock says when the transfer began. The chain keeps the latest of them.
    began_ns = end_ns[tie.awaited] - tie.transfer_ns
    tasks.awaited[tie.waiting] = number + count - 1
    tasks.skew_ns[tie.waiting] = end_ns[tie.waiting] - tie.transfer_ns - began_ns.max()
    parts.duration_ns[np.searchsorted(parts.task, tie.waiting.astype(parts.task.dtype))] = tie.transfer_ns
    zeros, nothing = np.zeros(count, np.int64), np.full(count, NONE, np.int32)
    previous, kind = np.append(ORIGIN, number + np.arange(count - 1)), np.full(count, TaskKind.JOIN, np.int8)
    return Tasks(
        kind,
        previous,
        zeros,
        tie.awaited - 1,
        zeros,
        began_ns.max() - began_ns,
        nothing,
        nothing,
        tasks.rank[tie.awaited],
        np.maximum.accumulate(end_ns[tie.awaited - 1] + began_ns.max() - began_ns),
    )
