"""Finds which work waited for work on another stream, from the trace's records of that or else from times."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.schedule.work import QueuedWork, Streams, last_to_end
from backspan.model.columns import NONE, Columns, Ints, Mask, pick, rows_of
from backspan.model.recording import DeviceWaits, Kind, Recording, WaitKind

# Work that starts this much later than its launch and its stream allow was held up by something else.
_LATE_NS = 20_000


@dataclass
class StreamWaits(Columns):
    work: Ints
    awaited: Ints


class RecordedWaits:
    """Resolves the trace's records of waits to work."""

    def __init__(self, recording: Recording, waits: DeviceWaits, streams: Streams) -> None:
        events = recording.events
        calls = rows_of((events.kind == Kind.LAUNCH) & (events.correlation != NONE))
        calls = calls[np.argsort(events.correlation[calls], kind="stable")]

        def call_of(correlation: Ints) -> Ints:
            call = pick(calls, np.searchsorted(events.correlation[calls], correlation, "right") - 1)
            return np.where(pick(events.correlation, call) == correlation, call, NONE)

        self._waits, self._streams, self._events = waits, streams, events
        self._call = call_of(waits.correlation)
        # An event stands for the last work that its stream had when it was recorded, whichever thread launched that.
        is_stream = waits.kind == WaitKind.STREAM
        self._since = np.where(is_stream, self._call, call_of(waits.record_correlation))
        lane = np.where(self._since == NONE, NONE, np.where(is_stream, waits.lane, waits.awaited_lane))
        self._awaited = streams.last_before(lane, pick(events.start_ns, self._since))

    def awaited_by(self, calls: Ints, *kinds: WaitKind) -> tuple[Mask, Ints]:
        """Return which of the host's calls have a whole record, and the work that each waited for."""
        rows = rows_of(np.isin(self._waits.kind, kinds) & (self._call != NONE) & (self._since != NONE))
        rows = rows[np.argsort(self._call[rows], kind="stable")]
        row = pick(rows, np.searchsorted(self._call[rows], calls, "right") - 1)
        is_known: Mask = pick(self._call, row) == calls
        return is_known, np.where(is_known, pick(self._awaited, row), NONE)

    def between_streams(self) -> StreamWaits:
        rows = rows_of((self._waits.kind == WaitKind.STREAM_WAIT) & (self._call != NONE))
        waiting = self._streams.first_after(self._waits.lane[rows], self._events.start_ns[self._call[rows]])
        return StreamWaits(waiting, self._awaited[rows])


def find_stream_waits(
    attribution: Attribution, work: QueuedWork, streams: Streams, recorded: RecordedWaits | None
) -> tuple[StreamWaits, int]:
    """Return the waits between streams, and how many of them were inferred."""
    if len(streams.rows) < 2:
        return StreamWaits(work.event[:0], work.event[:0]), 0
    known = _possible(
        recorded.between_streams() if recorded else _around_collectives(attribution, work, streams), work, streams
    )
    ready_ns = np.maximum(work.launch_ns, pick(work.end_ns, streams.previous))
    np.maximum.at(ready_ns, known.work, work.end_ns[known.awaited])
    late = rows_of(work.on_device & (work.start_ns - ready_ns > _LATE_NS))
    awaited = last_to_end(work, work.start_ns[late])
    seen = _possible(
        StreamWaits(late, np.where(pick(work.end_ns, awaited) > ready_ns[late], awaited, NONE)), work, streams
    )
    return StreamWaits.join([known, seen]), len(seen) + (0 if recorded else len(known))


def _possible(waits: StreamWaits, work: QueuedWork, streams: Streams) -> StreamWaits:
    """Keep the waits for work of another stream that was queued earlier and was done in time."""
    waits = waits.select((waits.awaited != NONE) & (waits.awaited < waits.work))
    ours, theirs = waits.work, waits.awaited
    in_order = (streams.queued_ns[theirs] <= streams.queued_ns[ours]) & (work.end_ns[theirs] <= work.start_ns[ours])
    return waits.select(in_order & (work.lane[ours] != work.lane[theirs]))


def _around_collectives(attribution: Attribution, work: QueuedWork, streams: Streams) -> StreamWaits:
    """Assume the waits that every collective has, since they show in the times only where they held work up.

    It waits for the computation that was launched before it, and the next update or step waits for it.
    """
    communicates = attribution.structure.roles.communicates[work.event] & work.on_device
    rows, others = rows_of(communicates), rows_of(work.on_device & ~communicates)
    others = others[np.argsort(work.launch_ns[others], kind="stable")]
    before = pick(others, np.searchsorted(work.launch_ns[others], work.launch_ns[rows]) - 1)
    after = streams.first_after(pick(work.lane, before), needed_by_ns(attribution, work.launch_ns[rows]) - 1)
    return StreamWaits(np.append(rows, after), np.append(before, rows))


def needed_by_ns(attribution: Attribution, time_ns: Ints) -> Ints:
    """Return when the host next starts an update or ends a step. By then it needs a collective's result."""
    structure = attribution.structure
    points_ns = np.sort(np.append(structure.activities.optimizer.start_ns, structure.recording.steps.end_ns))
    found: Ints = points_ns[np.minimum(np.searchsorted(points_ns, time_ns), len(points_ns) - 1)]
    return found
