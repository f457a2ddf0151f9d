"""Finds where the host waits for a collective on another thread. A trace shows that only as a pause."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.intervals import Intervals
from backspan.analysis.schedule.collective_calls import (
    LATE_PARTS,
    describe_calls,
    edges_between,
    lines_beside,
    op_edges_ns,
)
from backspan.analysis.schedule.host_waits import HostWaits
from backspan.analysis.schedule.stream_waits import needed_by_ns
from backspan.analysis.schedule.work import QueuedWork, host_lanes
from backspan.model.captured import Marks
from backspan.model.columns import NONE, Ints, Mask, distinct, pick, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind

_LEAST_PAUSE_NS = 200_000
# The scheduler may run the host this long after the collective has ended, or before that end is recorded.
_WAKING_NS = 4_000_000


@dataclass
class ThreadWaits:
    waits: HostWaits
    # For how long the recording does not show whether the host waited or ran Python.
    guessed_ns: int = 0
    # The lines that are known to have run before them, in the same pauses.
    lines_before: Marks | None = None


def find_thread_waits(attribution: Attribution, work: QueuedWork) -> ThreadWaits:
    rows = rows_of(~work.on_device)
    start_ns, end_ns = work.start_ns[rows], work.end_ns[rows]
    if not len(rows):
        return ThreadWaits(HostWaits.of(start_ns, end_ns, rows, work))
    edges_ns, launch_ns = op_edges_ns(attribution), work.launch_ns[rows]
    (pauses, follows_call), calls = _pauses(attribution, edges_ns), describe_calls(attribution, work.select(rows))

    def has_wait_line(pause: Ints) -> Mask:
        edges = edges_between(edges_ns, launch_ns, pick(pauses.start_ns, pause))
        has_line: Mask = (calls.edges_to_wait != NONE) & (edges == calls.edges_to_wait)
        return has_line

    def overlap_ns(pause: Ints) -> Ints:
        """Return how long each collective ran in a pause that can have been a wait for it, or else -1."""
        from_ns, until_ns = pick(pauses.start_ns, pause), pick(pauses.end_ns, pause)
        shared_ns = np.minimum(until_ns, end_ns) - np.maximum(from_ns, start_ns)
        resumes = until_ns - end_ns <= np.minimum(shared_ns, np.maximum(shared_ns // 4, _WAKING_NS))
        blocks = pick(follows_call, pause, False) & calls.may_block | has_wait_line(pause)
        late_ns = np.maximum(blocks * shared_ns // LATE_PARTS, _WAKING_NS)
        can_be = (blocks | resumes) & (end_ns - until_ns <= np.minimum(shared_ns, late_ns))
        return np.where(can_be & (pause != NONE) & (from_ns >= launch_ns), shared_ns, NONE)

    last = np.searchsorted(pauses.start_ns, end_ns) - 1
    # Where the end was recorded late, the host has since made further pauses.
    earlier = np.searchsorted(pauses.start_ns, [end_ns - _WAKING_NS, end_ns - (end_ns - start_ns) // LATE_PARTS]) - 1
    pause = last
    for other in (np.maximum(last - 1, NONE), *earlier):
        pause = np.where(overlap_ns(other) > overlap_ns(pause), other, pause)
    waited, needed_ns = overlap_ns(pause) > 0, needed_by_ns(attribution, end_ns)
    from_ns, latest_ns = (
        np.where(waited, pick(edge_ns, pause), needed_ns) for edge_ns in (pauses.start_ns, pauses.end_ns)
    )
    is_at_line = waited & has_wait_line(pause)
    calls.beside_ns = np.minimum(calls.beside_ns, latest_ns - from_ns) * is_at_line
    lines_before = lines_beside(attribution, calls, from_ns)
    from_ns = from_ns + calls.beside_ns
    # A pause right after an asynchronous call counts as Python, although a `wait` may have followed the call at once.
    may_be_wait = pick(follows_call, last, False) & (calls.edges_to_wait == NONE)
    doubted = np.where(waited, pause, last)
    is_guessed = ~calls.is_blocking & np.where(waited, ~is_at_line, may_be_wait)
    is_guessed &= pick(pauses.start_ns, doubted) >= launch_ns
    doubted = doubted[is_guessed]
    guessed = Intervals.union(pauses.start_ns[doubted], np.minimum(pauses.end_ns[doubted], end_ns[is_guessed]))
    waits = HostWaits.of(from_ns, latest_ns, np.where(waited | (needed_ns >= end_ns), rows, NONE), work)
    return ThreadWaits(waits, guessed.total_ns, lines_before)


def _pauses(attribution: Attribution, edges_ns: Ints) -> tuple[Intervals, Mask]:
    """Return the stretches in which no op began, ended or computed, and which of them follow a collective's call."""
    structure = attribution.structure
    recording, events = structure.recording, structure.recording.events
    is_op = (events.kind == Kind.OP) & host_lanes(attribution)[events.lane]
    ops = rows_of(is_op)
    ops = ops[np.argsort(events.start_ns[ops], kind="stable")]
    edges_ns = distinct(edges_ns)
    start_ns, end_ns = edges_ns[:-1], edges_ns[1:]
    before = pick(ops, np.searchsorted(events.start_ns[ops], start_ns, "right") - 1)
    follows_call = pick(structure.roles.communicates, before, False)
    is_busy = Intervals.of(events, is_op & recording.of_kind(OpKind.BUILT_IN)).cover(start_ns)
    kept = (
        ~is_busy & ~structure.activities.data.cover(start_ns) & (follows_call | (end_ns - start_ns >= _LEAST_PAUSE_NS))
    )
    return Intervals(start_ns[kept], end_ns[kept]), follows_call[kept]
