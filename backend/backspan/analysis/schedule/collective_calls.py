"""Tells whether the host waits for its collectives or runs Python beside them. In a trace, both are only a pause."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.intervals import Intervals
from backspan.analysis.schedule.work import QueuedWork, host_lanes, on_threads
from backspan.model.captured import Marks
from backspan.model.columns import NONE, Columns, Ints, Mask, distinct, pick, rows_of, unset
from backspan.model.locations import Site
from backspan.model.recording import Kind, Recording

# On a busy machine, a collective's end can be recorded as much as a tenth of its time late.
LATE_PARTS = 10


@dataclass
class CollectiveCalls(Columns):
    # Whether the call may return only when its collective has ended, and whether the recording shows that it does.
    may_block: Mask
    is_blocking: Mask
    # For an asynchronous call, how many times an op begins or ends between it and the line that waits. Otherwise -1.
    edges_to_wait: Ints
    # How long Python runs between the last of those and that line, and when it began in the last traced step.
    beside_ns: Ints
    traced_ns: Ints


def describe_calls(attribution: Attribution, calls: QueuedWork) -> CollectiveCalls:
    """Use the last traced step where it has as many calls as a step, and otherwise the calls' recorded arguments."""
    is_async, is_sync = _async_argument(attribution.structure.recording, calls.launch)
    beside_ns, traced_ns = np.zeros((2, len(calls)), np.int64)
    found = CollectiveCalls(~is_async, is_sync, unset(len(calls)), beside_ns, traced_ns)
    if attribution.detail and (marks := attribution.detail.recording.marks):
        traced = _of_last_traced_step(attribution, marks)
        for step in distinct(calls.step).tolist():
            if len(rows := rows_of(calls.step == step)) == len(traced):
                rows = rows[np.argsort(calls.launch_ns[rows], kind="stable")]
                for name, column in vars(traced).items():
                    getattr(found, name)[rows] = column
    # DDP's own calls are asynchronous too, but no Python runs beside them.
    in_backward = attribution.structure.activities.backward.cover(calls.launch_ns)
    found.may_block |= in_backward
    found.is_blocking |= in_backward
    return found


def lines_beside(attribution: Attribution, calls: CollectiveCalls, paused_ns: Ints) -> Marks | None:
    """Return the lines that ran beside the collectives, given when each one's pause began. Other times have no site."""
    if not (attribution.detail and (marks := attribution.detail.recording.marks) and calls.beside_ns.any()):
        return None
    untraced_ns = np.maximum.accumulate(_untraced_ns(marks, marks.time_ns))
    first, began_ns = marks.at(calls.traced_ns), _untraced_ns(marks, calls.traced_ns)
    # Several collectives can end in one pause.
    order = np.lexsort((-calls.beside_ns, paused_ns))
    times_ns, rows = [], []
    for call in order[np.unique(paused_ns[order], return_index=True)[1]].tolist():
        if beside_ns := calls.beside_ns[call]:
            ran = np.arange(first[call], np.searchsorted(untraced_ns, began_ns[call] + beside_ns))
            times_ns.append(paused_ns[call] + np.append(np.maximum(untraced_ns[ran] - began_ns[call], 0), beside_ns))
            rows.append(np.append(ran, NONE))
    time_ns, row = np.concatenate(times_ns), np.concatenate(rows)
    order = np.argsort(time_ns, kind="stable")
    return Marks(time_ns[order], pick(marks.site, row[order]), pick(marks.module, row[order]), [], [])


def _async_argument(recording: Recording, calls: Ints) -> tuple[Mask, Mask]:
    """Return which calls recorded `async_op` as true, and which as false. It is their only truth value."""
    kinds, kind = np.unique(pick(recording.events.args, calls), return_inverse=True)
    values: list[list[str]] = [recording.args[at].values if at != NONE else [] for at in kinds.tolist()]
    is_true, is_false = (np.array([text in some for some in values], np.bool_)[kind] for text in ("True", "False"))
    return is_true, is_false


def _of_last_traced_step(attribution: Attribution, marks: Marks) -> CollectiveCalls:
    """Describe its calls in order. An asynchronous one shows by another line running halfway through its collective."""
    detailed = attribution.detailed
    recording = detailed.structure.recording
    calls = on_threads(detailed)
    calls = calls.select(rows_of(calls.step == len(recording.steps) - 1))
    calls.keep(np.argsort(calls.launch_ns, kind="stable"))
    halfway_ns = (calls.start_ns + calls.end_ns) // 2
    is_sync = pick(marks.site, marks.at(calls.launch_ns)) == pick(marks.site, marks.at(halfway_ns))

    waiting = _waiting_lines(marks, set(attribution.structure.recording.observed.python.waits))
    wait = np.searchsorted(waiting.end_ns, calls.end_ns - (calls.end_ns - calls.start_ns) // LATE_PARTS, "right")
    wait_ns = np.append(waiting.start_ns, NONE)[wait]
    # With no `wait` of the program's own, a library waits somewhere.
    has_wait = ~is_sync & (wait_ns >= calls.launch_ns)
    edges_ns = op_edges_ns(detailed)
    paused_ns = pick(edges_ns, np.searchsorted(edges_ns, wait_ns, "right") - 1)
    edges = np.where(has_wait, edges_between(edges_ns, calls.launch_ns, wait_ns), NONE)
    beside_ns = np.maximum(_untraced_ns(marks, wait_ns) - _untraced_ns(marks, paused_ns), 0)
    return CollectiveCalls(is_sync, is_sync, edges, beside_ns * has_wait, paused_ns)


def op_edges_ns(attribution: Attribution) -> Ints:
    """Return the times at which a step or an op of the host began or ended, in order."""
    events, steps = attribution.structure.recording.events, attribution.structure.recording.steps
    is_op = (events.kind == Kind.OP) & host_lanes(attribution)[events.lane]
    return np.sort(np.concatenate([events.start_ns[is_op], events.end_ns[is_op], steps.start_ns, steps.end_ns]))


def edges_between(edges_ns: Ints, after_ns: Ints, until_ns: Ints) -> Ints:
    return np.searchsorted(edges_ns, until_ns, "right") - np.searchsorted(edges_ns, after_ns, "right")


def _waiting_lines(marks: Marks, sites: set[Site]) -> Intervals:
    waits = np.array([site in sites for site in marks.sites], np.bool_)
    rows = rows_of(pick(waits, marks.site[:-1], False))
    return Intervals.union(marks.time_ns[rows], marks.time_ns[rows + 1])


def _untraced_ns(marks: Marks, time_ns: Ints) -> Ints:
    """Return these times on a clock that stands still during the tracer's own work."""
    before_ns = np.append(0, np.cumsum(marks.tracing_ns))
    untraced_ns: Ints = time_ns - before_ns[np.clip(marks.at(time_ns), 0, len(before_ns) - 1)]
    return untraced_ns
