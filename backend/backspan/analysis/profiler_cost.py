"""Guesses what the profiler cost a recording, from the number of its events."""

import numpy as np

from backspan.model.columns import Ints
from backspan.model.recording import Kind, Recording
from backspan.model.schedule import Floats

# The assumed cost of recording one event. Recording shapes doubles an op's cost.
_OP_US, _FRAME_US, _LAUNCH_US = 1.5, 1.0, 4.0
# These two torch ops are named because, unlike most views, they call no other op.
_IDLE_OPS = ("aten::as_strided", "aten::view")
_LEAST_SAMPLES = 10


def guessed_cost_us(recording: Recording, count: int = 0) -> Floats:
    """Return the guess for each step, padded with zeros to `count` steps."""
    events, frames = recording.events, recording.frames
    total_us = count_by_step(recording, events.start_ns[events.kind == Kind.OP], count) * _op_us(recording)
    total_us += count_by_step(recording, events.start_ns[events.kind == Kind.LAUNCH], count) * _LAUNCH_US
    total_us += count_by_step(recording, frames.start_ns, count) * _FRAME_US if frames is not None else 0
    return total_us


def count_by_step(recording: Recording, time_ns: Ints, count: int) -> Floats:
    step = recording.steps.containing(time_ns)
    counts = np.zeros(max(len(recording.steps), count) + 1)
    # Unlike `np.bincount`, this makes no wider copy of a long column. The last cell takes what is in no step.
    np.add.at(counts, step, 1.0)
    return counts[:-1]


def _op_us(recording: Recording) -> float:
    """Return the cost of recording one op: the assumed cost, or the duration of trivial ops if that is more."""
    if recording.light:
        # Its ops are not timed one by one.
        return _OP_US
    is_idle = recording.named(_IDLE_OPS.__contains__)
    idle_ns = np.sort(recording.events.end_ns[is_idle] - recording.events.start_ns[is_idle])
    seen_us = idle_ns[(len(idle_ns) - 1) // 2] / 1e3 if len(idle_ns) >= _LEAST_SAMPLES else 0
    return max(_OP_US * (2 if recording.shapes else 1), float(seen_us))
