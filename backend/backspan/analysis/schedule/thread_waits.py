"""Finds where the host waits for a collective on another thread. A trace shows that only as a pause."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.intervals import Intervals
from backspan.analysis.schedule.host_waits import HostWaits
from backspan.analysis.schedule.stream_waits import needed_by_ns
from backspan.analysis.schedule.work import QueuedWork, host_lanes, on_threads
from backspan.model.columns import NONE, Ints, Mask, distinct, pick, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind

_LEAST_PAUSE_NS = 200_000
# The scheduler may run the host this long after the collective has ended, or before that end is recorded.
_WAKING_NS = 4_000_000
# On a busy machine it can take longer, so a blocking call's collective may also end a tenth of the wait late.
_LATE_PARTS = 10


def find_thread_waits(attribution: Attribution, work: QueuedWork) -> HostWaits:
    rows = rows_of(~work.on_device)
    start_ns, end_ns = work.start_ns[rows], work.end_ns[rows]
    if not len(rows):
        return HostWaits.of(start_ns, end_ns, rows, work)
    (pauses, follows_call), may_block = _pauses(attribution), _may_block(attribution, work.select(rows))

    def overlap_ns(pause: Ints) -> Ints:
        """Return how long each collective ran in a pause that can have been a wait for it, or else -1."""
        from_ns, until_ns = pick(pauses.start_ns, pause), pick(pauses.end_ns, pause)
        shared_ns = np.minimum(until_ns, end_ns) - np.maximum(from_ns, start_ns)
        resumes = until_ns - end_ns <= np.minimum(shared_ns, np.maximum(shared_ns // 4, _WAKING_NS))
        blocks = pick(follows_call, pause, False) & may_block
        late_ns = np.maximum(blocks * shared_ns // _LATE_PARTS, _WAKING_NS)
        can_be = (blocks | resumes) & (end_ns - until_ns <= np.minimum(shared_ns, late_ns))
        return np.where(can_be & (pause != NONE) & (from_ns >= work.launch_ns[rows]), shared_ns, NONE)

    last = np.searchsorted(pauses.start_ns, end_ns) - 1
    # Where the end was recorded late, the host has since made further pauses.
    earlier = np.searchsorted(pauses.start_ns, [end_ns - _WAKING_NS, end_ns - (end_ns - start_ns) // _LATE_PARTS]) - 1
    pause = last
    for other in (np.maximum(last - 1, NONE), *earlier):
        pause = np.where(overlap_ns(other) > overlap_ns(pause), other, pause)
    waited, needed_ns = overlap_ns(pause) > 0, needed_by_ns(attribution, end_ns)
    from_ns, latest_ns = (
        np.where(waited, pick(edge_ns, pause), needed_ns) for edge_ns in (pauses.start_ns, pauses.end_ns)
    )
    return HostWaits.of(from_ns, latest_ns, np.where(waited | (needed_ns >= end_ns), rows, NONE), work)


def _may_block(attribution: Attribution, calls: QueuedWork) -> Mask:
    """Return which calls may have returned only when their collective ended.

    In the traced steps, a call with `async_op=True` shows by another line running halfway through its collective.
    """
    may_block, detailed = np.ones(len(calls), np.bool_), attribution.detailed
    recording = detailed.structure.recording
    if (marks := recording.marks) is None or not attribution.detail:
        return may_block
    traced = on_threads(detailed)
    traced = traced.select(rows_of(traced.step == len(recording.steps) - 1))
    traced.keep(np.argsort(traced.launch_ns, kind="stable"))
    called, halfway = (
        pick(marks.site, marks.at(ns)) for ns in (traced.launch_ns, (traced.start_ns + traced.end_ns) // 2)
    )
    for step in distinct(calls.step).tolist():
        if len(rows := rows_of(calls.step == step)) == len(traced):
            may_block[rows[np.argsort(calls.launch_ns[rows], kind="stable")]] = called == halfway
    return may_block


def _pauses(attribution: Attribution) -> tuple[Intervals, Mask]:
    """Return the stretches in which no op began, ended or computed, and which of them follow a collective's call."""
    structure = attribution.structure
    recording, events = structure.recording, structure.recording.events
    is_op = (events.kind == Kind.OP) & host_lanes(attribution)[events.lane]
    ops = rows_of(is_op)
    ops = ops[np.argsort(events.start_ns[ops], kind="stable")]
    edges_ns = distinct(
        np.concatenate([events.start_ns[ops], events.end_ns[ops], recording.steps.start_ns, recording.steps.end_ns])
    )
    start_ns, end_ns = edges_ns[:-1], edges_ns[1:]
    before = pick(ops, np.searchsorted(events.start_ns[ops], start_ns, "right") - 1)
    follows_call = pick(structure.roles.communicates, before, False)
    is_busy = Intervals.of(events, is_op & recording.of_kind(OpKind.BUILT_IN)).cover(start_ns)
    kept = (
        ~is_busy & ~structure.activities.data.cover(start_ns) & (follows_call | (end_ns - start_ns >= _LEAST_PAUSE_NS))
    )
    return Intervals(start_ns[kept], end_ns[kept]), follows_call[kept]
