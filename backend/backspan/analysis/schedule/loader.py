"""Tells whether a loader's workers set the pace, and if so takes the waits for them out of the fetches.

Workers are other processes, so a trace shows only when the host got a batch. Workers that cannot keep up deliver at
their own rate, however fast the host is. Any other wait, as at the start of an epoch, counts as the host's own time.
"""

from dataclasses import dataclass, field

import numpy as np

from backspan.model.captured import Loading
from backspan.model.columns import NONE, Ints, no_ints, rows_of
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind, Recording

# Taking a batch that is ready costs about this much at most.
_MOST_FETCH_NS = 1_000_000
# Waits below this share of the time may be the cost of fetching on a busy machine.
_LEAST_WAITING = 0.05
# Workers also spend time on handing their batches over, which is not timed.
_EXPLAINED = 1.2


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
    # Whether the host waits long for batches although the workers do not set the pace.
    has_other_waits: bool = False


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
    if loading:
        return _as_measured(loading, from_ns, until_ns, own_ns, is_one_epoch=bool(is_usual.all()))
    waited_ns = int((end_ns - start_ns - own_ns).sum())
    unpaced = Loader(
        bool(len(fetches)), has_other_waits=bool(waited_ns > _LEAST_WAITING * (steps.end_ns - steps.start_ns).sum())
    )
    if len(rows) < 2 or not is_usual[rows[0] : rows[-1]].all():
        return unpaced
    between, span_ns = (rows[-1] - rows[0]) / counts[step[rows[0]]], until_ns[-1] - until_ns[0]
    # Between two windows of a profiler's schedule there are steps that were not recorded.
    unrecorded_ns = (steps.start_ns[1:] - steps.end_ns[:-1])[step[rows[0]] : step[rows[-1]]].sum()
    if (until_ns - from_ns)[1:].sum() < _LEAST_WAITING * span_ns or unrecorded_ns >= _MOST_FETCH_NS * between:
        return unpaced
    return Loader(True, from_ns, until_ns, float(span_ns / between))


def _as_measured(loading: Loading, from_ns: Ints, until_ns: Ints, own_ns: int, *, is_one_epoch: bool) -> Loader:
    """A capture times the workers and its waits for them. Waits that the workers' pace does not explain are others."""
    unhindered_ns, supply_ns = (loading.step_us - loading.wait_us) * 1e3, loading.supply_us and loading.supply_us * 1e3
    waits = loading.paced_wait_us * 1e3 > _LEAST_WAITING * loading.paced_us * 1e3 + 2 * own_ns
    is_explained = loading.step_us * 1e3 <= _EXPLAINED * supply_ns if supply_ns else True
    if waits and is_explained and is_one_epoch:
        return Loader(True, from_ns, until_ns, loading.paced_us * 1e3, unhindered_ns + own_ns)
    return Loader(
        True, period_ns=supply_ns and (supply_ns if waits else min(supply_ns, unhindered_ns)), has_other_waits=waits
    )
