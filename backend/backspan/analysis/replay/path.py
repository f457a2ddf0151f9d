"""Follows the critical path backwards from the last step's end, through whichever task held the next one up.

One walk covers all steps that follow each other. A walk for each step would always begin on the device, and so blame
the kernels that a step leaves queued even where the next step's host work hides them.
"""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.replay.simulation import Replayed
from backspan.model.columns import NONE, Columns, Ints, pick
from backspan.model.schedule import ORIGIN, Cause, Floats, Schedule

# After a pause longer than this share of a step, as between two windows of a profiler, a new walk begins.
_PAUSE = 0.01


@dataclass
class Stretches(Columns):
    """The path in order of time. The stretches of a step add up to that step."""

    step: Ints
    # From the start of the step.
    offset_ns: Floats
    duration_ns: Floats
    cause: Ints
    # The part that ran, or that a launch delay came before. It is -1 for time before another rank's recording.
    part: Ints


class PathFinder:
    def __init__(self, schedule: Schedule, replayed: Replayed) -> None:
        self._schedule, self._replayed = schedule, replayed
        tasks, end_ns = schedule.tasks, replayed.end_ns
        own_ns = end_ns[tasks.previous] + replayed.gap_ns
        was_held = replayed.awaits & (end_ns[tasks.awaited] + replayed.lag_ns + tasks.skew_ns > own_ns)
        self._delay_ns = np.where(was_held, replayed.lag_ns, replayed.gap_ns)
        self._before = np.where(was_held, tasks.awaited, tasks.previous).astype(np.int64).data
        self._cost_ns = (self._delay_ns + replayed.duration_ns).data
        self._first_part = np.append(0, np.cumsum(np.bincount(schedule.parts.task, minlength=len(tasks))))

    def of_rank(self, rank: int) -> Stretches:
        steps = self._schedule.ranks[rank]
        begin_ns, end_ns = self._replayed.end_ns[steps.begin], self._replayed.end_ns[steps.end]
        lasts = np.flatnonzero(np.append(begin_ns[1:] - end_ns[:-1] > _PAUSE * (end_ns - begin_ns)[:-1], True))
        walk_ns = end_ns[lasts] - begin_ns[np.append(0, lasts[:-1] + 1)]
        walks = [self._walk(steps.end[last], ns) for last, ns in zip(lasts.tolist(), walk_ns.tolist(), strict=True)]
        task = np.concatenate(walks)
        row, duration_ns, cause, part = self._spent(task)
        walk = np.repeat(np.arange(len(walks)), list(map(len, walks)))[row]
        # What is left when a walk reaches the origin passed on a rank that was not recording yet.
        is_before = task[row] == ORIGIN
        duration_ns[is_before], cause[is_before], part[is_before] = walk_ns[walk[is_before]], Cause.COMMUNICATION, NONE
        timed = np.flatnonzero(duration_ns > 0)
        walk, duration_ns, cause, part = walk[timed], duration_ns[timed], cause[timed], part[timed]
        if not len(walk):
            return Stretches(walk, duration_ns, duration_ns, cause, part)
        left_ns = np.cumsum(np.bincount(walk, duration_ns))[walk] - np.cumsum(duration_ns) + duration_ns
        start_ns = np.maximum.accumulate(end_ns[lasts][walk] - np.minimum(left_ns, walk_ns[walk]))

        time_ns = np.sort(np.concatenate([start_ns, begin_ns, end_ns]), kind="stable")
        time_ns, length_ns = time_ns[:-1], np.diff(time_ns)
        step = np.searchsorted(begin_ns, time_ns, "right") - 1
        kept = (length_ns > 1e-3) & (step != NONE) & (time_ns < end_ns[step])
        step, time_ns = step[kept], time_ns[kept]
        row = np.maximum(np.searchsorted(start_ns, time_ns, "right") - 1, 0)
        return Stretches(step, time_ns - begin_ns[step], length_ns[kept], cause[row], part[row])

    def _walk(self, task: int, left_ns: float) -> Ints:
        before, cost_ns, visited = self._before, self._cost_ns, [task]
        while (left_ns := left_ns - cost_ns[task]) > 0 and task != ORIGIN:
            visited.append(task := before[task])
        return np.array(visited[::-1])

    def _spent(self, task: Ints) -> tuple[Ints, Floats, Ints, Ints]:
        """Return a row for each task's delay and each of its parts: its index in `task`, time, cause and part."""
        first, count = self._first_part[task], self._first_part[task + 1] - self._first_part[task] + 1
        row = np.repeat(np.arange(len(task)), count)
        place = np.arange(len(row)) - (np.cumsum(count) - count)[row]
        # The arrival at a collective has no part, and its transfer is the next task.
        part = np.minimum(first[row] + np.maximum(place - 1, 0), len(self._schedule.parts) - 1)
        duration_ns = np.where(place == 0, self._delay_ns[task[row]], self._replayed.part_ns[part])
        return row, duration_ns, np.where(place == 0, Cause.LAUNCH, self._schedule.parts.cause[part]), part


def rank_of(schedule: Schedule, path: Stretches) -> Ints:
    """Return the index of the rank on which each stretch passed, or -1."""
    return pick(schedule.tasks.rank, pick(schedule.parts.task, path.part))
