"""Removes the capture's own work from a traced step, where it would look like the script's."""

from collections.abc import Callable

import numpy as np

from backspan.model.captured import Marks
from backspan.model.columns import NONE, Ints, Mask, distinct, no_ints, pick
from backspan.model.recording import Events, Kind, Recording
from backspan.runfile.layout import OVERHEAD_RANGE


def remove_own_work(recording: Recording) -> tuple[Ints, Ints]:
    """Drop the overhead ranges, and move later events back to close the gaps.

    Return the starts and ends of the gaps that stay open.
    """
    events, is_overhead = recording.events, recording.named(OVERHEAD_RANGE.__eq__)
    start_ns, end_ns = np.sort(events.start_ns[is_overhead]), np.sort(events.end_ns[is_overhead])
    is_own = _own_device_work(events, is_overhead)
    if waits := recording.device_waits:
        waits.keep(~np.isin(waits.correlation, events.correlation[is_own]))
    events.keep(~is_overhead & ~is_own)
    # A device keeps working during the overhead, so closing the gaps would change its durations.
    if not len(start_ns) or events.on_device.any():
        return start_ns, end_ns
    _close_gaps(recording, start_ns, end_ns)
    return no_ints(), no_ints()


def _own_device_work(events: Events, is_overhead: Mask) -> Mask:
    """Return the launches inside the overhead ranges, and their work. Pausing the profiler does not pause CUPTI."""
    is_own = np.zeros(len(events), np.bool_)
    for lane in distinct(events.lane[is_overhead]).tolist():
        launches = np.flatnonzero((events.kind == Kind.LAUNCH) & (events.lane == lane))
        here = is_overhead & (events.lane == lane)
        latest_end_ns = np.maximum.accumulate(events.end_ns[here])
        before = np.searchsorted(events.start_ns[here], events.start_ns[launches], "right") - 1
        is_own[launches] = events.start_ns[launches] < pick(latest_end_ns, before)
    ids = events.correlation[is_own]
    return is_own | (events.on_device & np.isin(events.correlation, ids[ids != NONE]))


def remove_tracing(recording: Recording, marks: Marks, own_work: tuple[Ints, Ints]) -> None:
    """Cut the tracer's time out of the lines that ran no op. In any other line, it is not known where that time lies.

    `own_work` has the gaps that stayed open, which must not be charged to the script's lines either.
    """
    events, (start_ns, end_ns) = recording.events, own_work
    mark = marks.at(start_ns)
    np.add.at(marks.tracing_ns, mark[mark != NONE], (end_ns - start_ns)[mark != NONE])
    # Other threads run on while this one is traced.
    if events.on_device.any() or recording.worker_marks is not None or not len(marks.time_ns):
        return
    cut_ns = np.clip(marks.tracing_ns, 0, np.maximum(np.diff(marks.time_ns, append=marks.time_ns[-1]) - 1, 0))
    busy = marks.at(np.concatenate([events.start_ns, events.end_ns]))
    cut_ns[busy[busy != NONE]] = 0
    shifted = _close_gaps(recording, marks.time_ns, marks.time_ns + cut_ns)
    marks.time_ns, marks.tracing_ns = shifted(marks.time_ns), marks.tracing_ns - cut_ns
    recording.steps.start_ns, recording.steps.end_ns = (
        shifted(recording.steps.start_ns),
        shifted(recording.steps.end_ns),
    )


def _close_gaps(recording: Recording, start_ns: Ints, end_ns: Ints) -> Callable[[Ints], Ints]:
    """Move later events back, and return the function that does so."""
    events = recording.events
    removed_ns = np.append(0, np.cumsum(end_ns - start_ns))

    def shifted(time_ns: Ints) -> Ints:
        begun = np.searchsorted(start_ns, time_ns, "right")
        earlier_ns: Ints = (
            time_ns - removed_ns[begun] + np.maximum(pick(end_ns, begun - 1, 0) - time_ns, 0) * (begun > 0)
        )
        return earlier_ns

    events.start_ns, events.end_ns = shifted(events.start_ns), shifted(events.end_ns)
    recording.flows.node_ns = shifted(recording.flows.node_ns)
    recording.retime_memory(shifted)
    recording.clock_start_ns = None
    return shifted
