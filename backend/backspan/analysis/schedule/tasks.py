"""Links the host's time, the work and their waits into tasks that replay to exactly the recorded times."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.analysis.schedule.host_waits import HostWaits
from backspan.analysis.schedule.loader import Loader
from backspan.analysis.schedule.stream_waits import StreamWaits
from backspan.analysis.schedule.work import QueuedWork, Streams
from backspan.model.columns import NONE, Columns, Ints, Mask, distinct, pick, rows_of, unset
from backspan.model.recording import Steps
from backspan.model.schedule import ORIGIN, TaskKind, Tasks

# These stand in where the recording never shows the delay.
_USUAL_LAG_NS, _USUAL_GAP_NS = 5000, 1000
# The lanes that are no stream of the recording's. Streams follow.
_HOST, _LOADER, _STEPS, _FIRST_STREAM = range(4)
_LAST = np.iinfo(np.int32).max


@dataclass
class _Draft(Columns):
    """Tasks with their recorded times. They are sorted by `point` and then `place`, which also orders each lane."""

    kind: Ints
    lane: Ints
    # The host's task after which it was queued.
    point: Ints
    place: Ints
    # A task with no start of its own, which is -1, starts as soon as it can.
    start_ns: Ints
    end_ns: Ints
    awaited: Ints
    step: Ints


@dataclass
class Placed:
    """The tasks, and which of them stand for what."""

    tasks: Tasks
    # The host's tasks that take time, and when each ends. It starts where the one before or a wait ends.
    host: Ints
    host_end_ns: Ints
    waiting: Intervals
    # For each of the waits, the work and the loader's batches.
    of_waits: Ints
    of_work: Ints
    of_batches: Ints
    begin: Ints
    end: Ints


class TaskLinker:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._origin_ns = steps, int(steps.start_ns[0])
        self._drafts: list[_Draft] = []
        self._count = 0
        self._add(1, TaskKind.JOIN, _HOST, NONE, 0, self._origin_ns, self._origin_ns)

    def _add(self, count: int, *columns: Ints | int, awaited: Ints | int = NONE, step: Ints | int = NONE) -> Ints:
        """Add tasks with the columns of a `_Draft`, and return their provisional numbers."""
        self._drafts.append(_Draft(*(np.broadcast_to(one, count) for one in (*columns, awaited, step))))
        self._count += count
        return np.arange(self._count - count, self._count)

    def add_host(self, waits: HostWaits, loader: Loader, launch_ns: Ints) -> None:
        """Cut the host's time at the steps, the launches and the waits."""
        steps, ready_ns = self._steps, loader.until_ns
        made_ns = np.append(self._origin_ns, ready_ns)[:-1]
        self._batches = self._add(len(ready_ns), TaskKind.BATCH, _LOADER, NONE, 1, made_ns, ready_ns)
        from_ns, free_ns = np.append(waits.from_ns, loader.from_ns), np.append(waits.until_ns, ready_ns)
        order = np.lexsort((free_ns, from_ns))
        # Two threads may wait at once. The host then does one wait after the other.
        until_ns = np.maximum.accumulate(np.maximum(from_ns, free_ns)[order])
        from_ns = np.maximum(from_ns[order], np.append(self._origin_ns, until_ns)[:-1])
        self._waiting = Intervals(from_ns, until_ns)
        edges_ns = np.concatenate([steps.start_ns, steps.end_ns, np.maximum(launch_ns, self._origin_ns)])
        self._points_ns = points_ns = distinct(np.append(self._outside_waits(edges_ns), from_ns))
        point, step = np.arange(len(points_ns)), steps.containing(points_ns - 1)
        self._host = self._add(len(point), TaskKind.WORK, _HOST, point, 0, NONE, points_ns, step=step)
        self._waits = np.empty(len(order), np.int64)
        kind = np.where(np.append(waits.sync, unset(len(ready_ns)))[order] != NONE, TaskKind.SYNC, TaskKind.JOIN)
        self._waits[order] = self._add(len(order), kind, _HOST, self._point_at(from_ns), _LAST, NONE, free_ns[order])

    def _outside_waits(self, time_ns: Ints) -> Ints:
        wait = np.searchsorted(self._waiting.start_ns, time_ns, "right") - 1
        return np.where(time_ns < pick(self._waiting.end_ns, wait), pick(self._waiting.start_ns, wait), time_ns)

    def _point_at(self, time_ns: Ints) -> Ints:
        return np.searchsorted(self._points_ns, self._outside_waits(np.maximum(time_ns, self._origin_ns)))

    def add_work(self, work: QueuedWork, streams: Streams, waits: StreamWaits, is_collective: Mask) -> None:
        """Add the work. A collective gets a task for its arrival too, so that other ranks can wait for that."""
        point, lane, place = self._point_at(streams.queued_ns), work.lane + _FIRST_STREAM, 3 * np.arange(len(work)) + 1
        launch = self._host[self._point_at(work.launch_ns)]
        # Work with no recorded launch that follows other work at once was queued at some earlier time.
        follows = (streams.previous != NONE) & (work.start_ns - pick(work.end_ns, streams.previous) < 4 * _USUAL_LAG_NS)
        launch = np.where(
            (work.launch == NONE) & follows, NONE, np.where(work.launch_ns < self._origin_ns, ORIGIN, launch)
        )
        end_ns = np.where(is_collective, work.start_ns, work.end_ns)
        self._work = self._add(
            len(work), TaskKind.WORK, lane, point, place + 1, work.start_ns, end_ns, awaited=launch, step=work.step
        )
        self._launch_point = self._point_at(work.launch_ns)
        rows = rows_of(is_collective)
        times_ns = work.start_ns[rows], work.end_ns[rows]
        self._work[rows] = self._add(
            len(rows), TaskKind.WORK, lane[rows], point[rows], place[rows] + 2, *times_ns, step=work.step[rows]
        )
        rows, awaited = waits.work, self._work[waits.awaited]
        self._add(
            len(rows),
            TaskKind.JOIN,
            lane[rows],
            point[rows],
            place[rows],
            NONE,
            work.end_ns[waits.awaited],
            awaited=awaited,
        )

    def add_steps(self, timed: Steps, work: QueuedWork, recorded_end_ns: Ints) -> None:
        """Add a lane on which each step begins and ends as it does in `timed`, which may be on a device's clock."""
        steps, index = self._steps, np.arange(len(timed))
        rows = rows_of(work.on_device & ((work.step != NONE) | (work.launch_ns < self._origin_ns)))
        # Earlier work delays the first step only if it is a backlog.
        rows = rows[(work.step[rows] != NONE) | (recorded_end_ns[rows] <= timed.start_ns[0])]
        rows = rows[np.lexsort((recorded_end_ns[rows], work.lane[rows], work.step[rows]))]
        rows = rows[(np.diff(work.step[rows], append=-2) != 0) | (np.diff(work.lane[rows], append=NONE) != 0)]
        place = 3 * work.step[rows] + 4
        self._add(len(rows), TaskKind.JOIN, _STEPS, _LAST, place, NONE, recorded_end_ns[rows], awaited=self._work[rows])
        begun, ended = (self._host[self._point_at(time_ns)] for time_ns in (steps.start_ns, steps.end_ns))
        self._begin = self._add(
            len(index), TaskKind.JOIN, _STEPS, _LAST, 3 * index + 3, NONE, steps.start_ns, awaited=begun
        )
        self._end = self._add(
            len(index), TaskKind.JOIN, _STEPS, _LAST, 3 * index + 5, NONE, steps.end_ns, awaited=ended
        )

    def link(self, waits: HostWaits, queue_limits: tuple[Ints, Ints]) -> Placed:
        draft = _Draft.join(self._drafts)
        draft.awaited[self._waits] = np.append(self._work[waits.work], self._batches)
        self._limit_queue(draft, *queue_limits)
        order = np.lexsort((draft.place, draft.point))
        number = np.empty(len(order), np.int32)
        number[order] = np.arange(len(order))
        draft.keep(order)
        draft.awaited = pick(number, draft.awaited)
        places = (self._waits[: len(waits)], self._work, self._batches, self._begin, self._end)
        return Placed(
            _with_delays(draft), number[self._host], self._points_ns, self._waiting, *(number[one] for one in places)
        )

    def _limit_queue(self, draft: _Draft, launched: Ints, awaited: Ints) -> None:
        point, awaited = self._launch_point[launched], self._work[awaited]
        kept = (
            (point + 1 < len(self._host))
            & (draft.point[awaited] <= point)
            & (draft.end_ns[awaited] < self._points_ns[point])
        )
        draft.awaited[self._host[point[kept] + 1]] = awaited[kept]


def _with_delays(draft: _Draft) -> Tasks:
    """Give the wait that held each task up its recorded delay, and the other a usual one."""
    previous, by_lane = np.zeros(len(draft), np.int32), np.argsort(draft.lane, kind="stable")
    is_join = (draft.kind == TaskKind.JOIN) | (draft.kind == TaskKind.SYNC)
    asked_ns, end_ns = draft.end_ns, draft.end_ns.copy()
    for rows in np.split(by_lane, np.flatnonzero(np.diff(draft.lane[by_lane])) + 1):
        previous[rows[1:]] = rows[:-1]
        end_ns[rows] = np.maximum.accumulate(end_ns[rows])
    has_start, awaits = draft.start_ns != NONE, draft.awaited != NONE
    after_ns = np.where(has_start, draft.start_ns - end_ns[previous], 0)
    late_ns = np.where(has_start, draft.start_ns, asked_ns) - end_ns[draft.awaited]
    is_launched = has_start & awaits
    usual_lag_ns = _median(late_ns[is_launched & (late_ns < after_ns)], _USUAL_LAG_NS)
    usual_gap_ns = _median(after_ns[is_launched & (late_ns > after_ns + 4 * usual_lag_ns)], _USUAL_GAP_NS)
    by_launch = is_launched & (late_ns - usual_lag_ns < after_ns - usual_gap_ns)
    gap_ns = np.where(by_launch, np.clip(after_ns - 1, 0, usual_gap_ns), after_ns)
    lag_ns = np.where(is_launched & ~by_launch, np.minimum(late_ns - 1, usual_lag_ns), late_ns) * (
        awaits & (has_start | is_join)
    )
    # A lag below zero only makes up for how the times were recorded.
    skew_ns = np.minimum(lag_ns, 0)
    lane = np.where(draft.kind == TaskKind.WORK, draft.lane, NONE).astype(np.int32)
    kind, step, rank = draft.kind.astype(np.int8), draft.step.astype(np.int32), np.zeros(len(draft), np.int32)
    return Tasks(
        kind, previous, gap_ns, draft.awaited, lag_ns - skew_ns, skew_ns, lane, step, rank, end_ns - end_ns[ORIGIN]
    )


def _median(values_ns: Ints, default_ns: int) -> int:
    """Return the median, but at most ten times the default, which a few slow first calls could exceed."""
    return int(np.clip(np.sort(values_ns)[len(values_ns) // 2], 0, 10 * default_ns)) if len(values_ns) else default_ns
