"""Finds where the host waits for a device: in synchronisations, in blocking copies, and at a full launch queue."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.schedule.stream_waits import RecordedWaits
from backspan.analysis.schedule.work import QueuedWork, Streams, host_lanes, last_to_end
from backspan.model.columns import NONE, Columns, Ints, Mask, among, pick, rows_of, unset
from backspan.model.op_kinds import DeviceKind
from backspan.model.recording import Kind, WaitKind

# A V100 lets this many launches be pending. A device that is seen with more has a longer queue.
QUEUE_LENGTH = 1021
# Events take room in the queue too, so it can be full at a smaller count of launches.
_LEAST_FULL, _NEARLY_FULL = 500, 0.75
# A launch that takes longer than this, with a nearly full queue, waited for room.
_BLOCKED_NS = 25_000
# The device's clock and the host's usually agree to the first of these, and nearly always to the second.
_SKEW_NS, _MOST_SKEW_NS = 10_000, 5_000_000
# A shorter copy can be over before even an asynchronous call returns.
_LEAST_HOLDING_NS = 50_000
_MOST_WAITS = 1_000_000


@dataclass
class HostWaits(Columns):
    """Each is a point that the host does not pass until some work has ended, whether or not it had to wait there."""

    from_ns: Ints
    # When it could go on. That is before `from_ns` if it did not have to wait.
    until_ns: Ints
    work: Ints
    # The synchronising call, or -1 for a wait that the code did not ask for.
    sync: Ints

    @staticmethod
    def of(from_ns: Ints, latest_ns: Ints, awaited: Ints, work: QueuedWork, sync: Ints | None = None) -> "HostWaits":
        """Make waits that end with their work, but no later than `latest_ns`. Those with no work are left out."""
        until_ns = np.minimum(pick(work.end_ns, awaited), latest_ns)
        return HostWaits(from_ns, until_ns, awaited, unset(len(awaited)) if sync is None else sync).select(
            awaited != NONE
        )


class DeviceWaitFinder:
    def __init__(
        self, attribution: Attribution, work: QueuedWork, streams: Streams, recorded: RecordedWaits | None
    ) -> None:
        self._recording = recording = attribution.structure.recording
        self._events, self._work, self._streams, self._recorded = recording.events, work, streams, recorded
        self._is_call = (self._events.kind == Kind.LAUNCH) & host_lanes(attribution)[self._events.lane]
        self._launched = rows_of(work.on_device & pick(self._is_call, work.launch, False))
        # The last work of each call that launched any, in order of the calls.
        last = unset(len(self._events))
        last[work.launch[self._launched]] = self._launched
        self._launches = last[last != NONE][np.argsort(self._events.start_ns[last != NONE], kind="stable")]
        launch_ns = work.launch_ns[self._launches]
        ended = np.searchsorted(np.sort(work.end_ns[self._launches]), launch_ns, "right")
        self._pending = np.arange(len(launch_ns)) - ended

    def waits(self) -> HostWaits:
        blocks = self._is_call & self._recording.of_kind(DeviceKind.BLOCKING_CALL, DeviceKind.FREE_CALL)
        blocks[self._work.launch[self._launched]] = False
        calls = rows_of(blocks)
        calls = calls[np.argsort(self._events.start_ns[calls], kind="stable")]
        is_whole = self._of_kind(calls, DeviceKind.DEVICE_SYNC, DeviceKind.FREE_CALL)
        held = self._held()
        return HostWaits.join(
            [self._for_device(calls[is_whole]), self._for_one(calls[~is_whole]), held, self._queue(held)]
        )

    def queue_limits(self) -> tuple[Ints, Ints]:
        """Return pairs of work. The call that launches the first does not return until the second has ended."""
        length = max(QUEUE_LENGTH, int(self._pending.max(initial=0)) + 1)
        return self._launches[length:], self._launches[: max(len(self._launches) - length, 0)]

    def _of_kind(self, events: Ints, *kinds: DeviceKind) -> Mask:
        return self._recording.names_of_kind(*kinds)[self._events.name[events]]

    def _in_calls(self, calls: Ints, awaited: Ints, *, is_sync: bool = True) -> HostWaits:
        start_ns, end_ns = self._events.start_ns[calls], self._events.end_ns[calls]
        return HostWaits.of(start_ns, end_ns, awaited, self._work, calls if is_sync else None)

    def _skew_ns(self, calls: Ints) -> Ints:
        """Return how late a call's work may seem to end. A call that waited long was more likely waiting for that."""
        skew_ns: Ints = np.clip(self._events.end_ns[calls] - self._events.start_ns[calls], _SKEW_NS, _MOST_SKEW_NS)
        return skew_ns

    def _if_done(self, awaited: Ints, calls: Ints) -> Ints:
        """A call did not wait for work that outlasted it."""
        is_done = pick(self._work.end_ns, awaited) <= self._events.end_ns[calls] + self._skew_ns(calls)
        return np.where(is_done, awaited, NONE)

    def _for_device(self, calls: Ints) -> HostWaits:
        """Each call waits for the last work of every stream, or of the busiest if there are very many of both."""
        streams = sorted(self._streams.rows.values(), key=len, reverse=True)
        lanes = np.array([self._work.lane[rows[0]] for rows in streams if self._work.on_device[rows[0]]], np.int64)
        # A process with several devices synchronises one at a time, so only work that was done in time can count.
        is_one_device = len({self._recording.lanes[lane].device for lane in lanes.tolist()}) == 1
        lanes = lanes[: max(_MOST_WAITS // max(len(calls), 1), 1)]
        lane, calls = np.repeat(lanes, len(calls)), np.tile(calls, len(lanes))
        awaited = self._streams.last_before(lane, self._events.start_ns[calls])
        is_sure = is_one_device & self._of_kind(calls, DeviceKind.DEVICE_SYNC)
        is_done = pick(self._work.end_ns, awaited) <= self._events.end_ns[calls] + _SKEW_NS
        return self._in_calls(calls, np.where(is_sure | is_done, awaited, NONE))

    def _for_one(self, calls: Ints) -> HostWaits:
        """Find what the calls that wait for one stream or event waited for."""
        work, start_ns, end_ns = self._work, self._events.start_ns[calls], self._events.end_ns[calls]
        # A stream's synchronisation is most often for the stream that was used last.
        latest = pick(self._launches, np.searchsorted(work.launch_ns[self._launches], start_ns) - 1)
        usual = self._if_done(np.where(self._of_kind(calls, DeviceKind.STREAM_SYNC), latest, NONE), calls)
        inside = last_to_end(work, end_ns)
        # Work of another stream that ended just as the call did explains it better than a clock that is off.
        is_explained = (pick(work.end_ns, inside) > end_ns - _BLOCKED_NS) & (
            pick(work.lane, inside) != pick(work.lane, usual)
        )
        usual = np.where(is_explained & (pick(work.end_ns, usual) > end_ns + _SKEW_NS), NONE, usual)
        waited = (pick(work.end_ns, inside) > start_ns) & (pick(self._streams.queued_ns, inside) < start_ns)
        inside = np.where(waited & (inside != NONE), inside, NONE)
        if recorded := self._recorded:
            known, awaited = recorded.awaited_by(calls, WaitKind.STREAM, WaitKind.EVENT)
            usual, inside = np.where(known, awaited, usual), np.where(known, NONE, inside)
        return self._in_calls(np.tile(calls, 2), np.append(usual, np.where(inside == usual, NONE, inside)))

    def _held(self) -> HostWaits:
        """Find the work whose call returned only once it was done: copies, and kernels if launches are set to block."""
        work, rows = self._work, self._launches
        event, call, length_ns = work.event[rows], work.launch[rows], (work.end_ns - work.start_ns)[rows]
        done_ns = self._events.end_ns[call] - work.start_ns[rows]
        is_pageable = self._of_kind(event, DeviceKind.PAGEABLE_COPY)
        always = self._of_kind(call, DeviceKind.BLOCKING_CALL) | is_pageable & self._of_kind(
            event, DeviceKind.COPY_TO_HOST
        )
        crosses = self._of_kind(event, DeviceKind.COPY_TO_HOST, DeviceKind.COPY_TO_DEVICE)
        is_long = self._events.end_ns[call] - self._events.start_ns[call] >= _LEAST_HOLDING_NS
        holds = always & (done_ns > -self._skew_ns(call)) | crosses & is_long & (2 * done_ns >= length_ns)
        holds |= (length_ns >= _BLOCKED_NS) & (done_ns >= length_ns) & (done_ns <= length_ns + _BLOCKED_NS)
        return self._in_calls(call[holds], rows[holds])

    def _queue(self, held: HostWaits) -> HostWaits:
        """Find the launches that waited for room in the queue. The last work to end during the call made that room."""
        work, most = self._work, int(self._pending.max(initial=0))
        calls = work.launch[self._launches[(self._pending >= _NEARLY_FULL * most) & (most >= _LEAST_FULL)]]
        start_ns, end_ns = self._events.start_ns[calls], self._events.end_ns[calls]
        awaited = last_to_end(work, end_ns)
        waited = (end_ns - start_ns >= _BLOCKED_NS) & (pick(work.end_ns, awaited) > start_ns)
        waited &= ~self._of_kind(calls, DeviceKind.GRAPH_LAUNCH) & ~among(calls, held.sync)
        waits = self._in_calls(calls[waited], awaited[waited], is_sync=False)
        # The driver looks for room only now and then, so all of the call but a usual launch is waiting.
        launches = work.launch[self._launches]
        usual_ns = int(np.sort(self._events.duration_ns[launches])[len(launches) // 2]) if len(waits) else 0
        waits.until_ns = np.maximum(waits.until_ns, end_ns[waited & (awaited != NONE)] - usual_ns)
        return waits
