"""Tells whether a loader's workers set the pace, and if so takes the waits for them out of the fetches.

Workers are other processes, so a trace shows only when the host got a batch. Workers that cannot keep up deliver at
their own rate, however fast the host is. Any other wait, as at the start of an epoch, counts as the host's own time.
"""

from dataclasses import dataclass, field

import numpy as np

from backspan.model.columns import NONE, Ints, no_ints, rows_of
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind, Recording

# Taking a batch that is ready costs about this much at most.
_MOST_FETCH_NS = 1_000_000
# Waits below this share of the time may be the cost of fetching on a busy machine.
_LEAST_WAITING = 0.05


@dataclass
class Loader:
    has_workers: bool = False
    # Each wait for a batch.
    from_ns: Ints = field(default_factory=no_ints)
    until_ns: Ints = field(default_factory=no_ints)
    # The time in which the workers make a step's batches, if they were timed or set the pace.
    period_ns: float | None = None
    # If they set the pace of steps with no profiler: such a step, less its wait.
    unhindered_ns: float | None = None


def find_loader(recording: Recording) -> Loader:
    events, steps, loading = recording.events, recording.steps, recording.loading
    is_fetch = (events.kind == Kind.RANGE) & (events.lane == steps.lane) & recording.of_kind(FrameworkKind.WORKER_FETCH)
    fetches = rows_of(is_fetch)
    fetches = fetches[steps.containing(events.start_ns[fetches]) != NONE]
    start_ns, end_ns = events.start_ns[fetches], events.end_ns[fetches]
    own_ns = min(int((end_ns - start_ns).min(initial=_MOST_FETCH_NS)), _MOST_FETCH_NS)
    step = steps.containing(start_ns)
    counts = np.bincount(step, minlength=len(steps))
    # The fetch that ends an epoch is one more than the other steps have, and the next waits for new workers.
    is_usual = counts[step] <= np.sort(counts)[(len(steps) - 1) // 2]
    rows = rows_of((end_ns - start_ns > 2 * own_ns + _MOST_FETCH_NS) & is_usual)
    from_ns, until_ns = start_ns[rows], end_ns[rows] - own_ns
    if loading and loading.paced_wait_us * 1e3 > _LEAST_WAITING * loading.paced_us * 1e3 + 2 * own_ns:
        return Loader(
            True, from_ns, until_ns, loading.paced_us * 1e3, (loading.step_us - loading.wait_us) * 1e3 + own_ns
        )
    if loading:
        return Loader(
            True, period_ns=loading.supply_us and min(loading.supply_us, loading.step_us - loading.wait_us) * 1e3
        )
    is_one_epoch = len(rows) >= 2 and bool(is_usual[rows[0] : rows[-1]].all())
    if not is_one_epoch or (until_ns - from_ns)[1:].sum() < _LEAST_WAITING * (until_ns[-1] - until_ns[0]):
        return Loader(bool(len(fetches)))
    between = (rows[-1] - rows[0]) / counts[step[rows[0]]]
    # Between two windows of a profiler's schedule there are steps that were not recorded.
    is_unbroken = (steps.start_ns[1:] - steps.end_ns[:-1])[
        step[rows[0]] : step[rows[-1]]
    ].sum() < _MOST_FETCH_NS * between
    return (
        Loader(True, from_ns, until_ns, float((until_ns[-1] - until_ns[0]) / between)) if is_unbroken else Loader(True)
    )
