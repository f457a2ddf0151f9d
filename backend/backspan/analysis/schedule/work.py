"""Collects the work that runs beside the host: that of devices, and collectives on other threads."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.intervals import Intervals
from backspan.model.columns import NONE, Columns, Ints, Mask, distinct, pick, rows_of, unset
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind


@dataclass
class QueuedWork(Columns):
    """It is in order of start."""

    event: Ints
    lane: Ints
    start_ns: Ints
    end_ns: Ints
    # The host's call, and the time from which the work could run.
    launch: Ints
    launch_ns: Ints
    step: Ints
    on_device: Mask


class Streams:
    """Arranges the work by lane."""

    def __init__(self, work: QueuedWork) -> None:
        order = np.argsort(work.lane, kind="stable").astype(np.int32)
        groups = np.split(order, np.flatnonzero(np.diff(work.lane[order])) + 1) if len(work) else []
        self.rows = {int(work.lane[rows[0]]): rows for rows in groups}
        self.previous = unset(len(work))
        # A lane runs its work in order, so no work was queued earlier than the work before it.
        self.queued_ns = work.launch_ns.copy()
        for rows in groups:
            self.previous[rows[1:]] = rows[:-1]
            self.queued_ns[rows] = np.maximum.accumulate(work.launch_ns[rows])

    def last_before(self, lane: Ints, time_ns: Ints) -> Ints:
        """Return the last work that each lane had been given by each time, or -1."""
        return self._near(lane, time_ns, -1)

    def first_after(self, lane: Ints, time_ns: Ints) -> Ints:
        return self._near(lane, time_ns, 0)

    def _near(self, lane: Ints, time_ns: Ints, offset: int) -> Ints:
        found = unset(len(lane))
        for one in distinct(lane).tolist():
            if (rows := self.rows.get(one)) is not None:
                asked = lane == one
                found[asked] = np.append(rows, NONE)[np.searchsorted(self.queued_ns[rows], time_ns[asked]) + offset]
        return found


def host_lanes(attribution: Attribution) -> Mask:
    """Return the threads that take turns as the host: that of the steps, autograd's, and those that it waits for."""
    structure = attribution.structure
    recording, kind = structure.recording, structure.recording.events.kind
    lanes = recording.lanes_of(structure.links.is_node if (kind == Kind.OP).any() else kind == Kind.LAUNCH)
    lanes[recording.steps.lane] = True
    return lanes | structure.is_worker


def find_work(attribution: Attribution) -> QueuedWork:
    """Return the work that can affect the steps. What began before them is cut to their start."""
    steps = attribution.structure.recording.steps
    work = QueuedWork.join([_on_devices(attribution), on_threads(attribution)])
    rows = rows_of((work.end_ns >= steps.start_ns[0]) & ((work.launch_ns < steps.end_ns[-1]) | (work.step != NONE)))
    work = work.select(rows[np.argsort(work.start_ns[rows], kind="stable")])
    work.start_ns = np.maximum(work.start_ns, steps.start_ns[0])
    # ROCm can record a kernel as running far past the start of the next one on its stream.
    previous = Streams(work).previous
    earlier = previous[previous != NONE]
    work.end_ns[earlier] = np.minimum(work.end_ns[earlier], work.start_ns[previous != NONE])
    return work


def own_collectives(attribution: Attribution) -> Intervals:
    """Return the collectives, sends and receives that run on the host's own thread. Their waiting cannot be told."""
    recording, events = attribution.structure.recording, attribution.structure.recording.events
    return Intervals.of(events, recording.of_kind(FrameworkKind.HOST_COLLECTIVE) & host_lanes(attribution)[events.lane])


def last_to_end(work: QueuedWork, by_ns: Ints) -> Ints:
    """Return the work that was the last to end by each time, or -1."""
    order = np.argsort(work.end_ns, kind="stable")
    return pick(order, np.searchsorted(work.end_ns[order], by_ns, "right") - 1)


def _on_devices(attribution: Attribution) -> QueuedWork:
    work, lane = attribution.device_work, attribution.structure.recording.events.lane
    on_device = np.ones(len(work), np.bool_)
    return QueuedWork(
        work.event, lane[work.event], work.start_ns, work.end_ns, work.launch, work.launch_ns, work.step, on_device
    )


def on_threads(attribution: Attribution) -> QueuedWork:
    """Such a collective is taken to come from the host's latest call into a communication library."""
    structure = attribution.structure
    recording, events = structure.recording, structure.recording.events
    is_host = host_lanes(attribution)[events.lane]
    rows = rows_of(recording.of_kind(FrameworkKind.HOST_COLLECTIVE) & ~events.on_device & ~is_host)
    calls = rows_of(is_host & recording.of_kind(FrameworkKind.COMMUNICATION))
    calls = calls[np.argsort(events.start_ns[calls], kind="stable")]
    start_ns = events.start_ns[rows]
    launch = pick(calls, np.searchsorted(events.start_ns[calls], start_ns, "right") - 1)
    launch_ns = np.where(launch == NONE, start_ns, pick(events.start_ns, launch))
    step, on_device = recording.steps.containing(launch_ns), np.zeros(len(rows), np.bool_)
    return QueuedWork(rows, events.lane[rows], start_ns, events.end_ns[rows], launch, launch_ns, step, on_device)
