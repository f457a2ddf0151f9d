"""Divides the host's time into data, forward, backward, optimizer and other."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from backspan.analysis.attribution.links import Links
from backspan.analysis.attribution.manual_backward import ManualBackward, find_manual_backward
from backspan.analysis.intervals import Intervals
from backspan.model.columns import NONE, Ints, Mask, among, distinct, pick
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind, Recording


class Phase(IntEnum):
    DATA = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3
    OTHER = 4


PHASE_NAMES = [phase.name.lower() for phase in Phase]
# The ranges that torch itself records. They mark phases, and do not count among the user's ranges.
PHASE_RANGES = (FrameworkKind.LOADER_FETCH, FrameworkKind.OPTIMIZER_STEP, FrameworkKind.ZERO_GRAD)


@dataclass(frozen=True)
class Activities:
    """The intervals in which the trace itself shows data loading, a backward pass or the optimizer."""

    data: Intervals
    backward: Intervals
    optimizer: Intervals
    # Optimizer steps that run a closure, and so contain forward and backward passes.
    closures: Intervals
    # None where the recording cannot show it. Its ranges are part of `backward`.
    manual: ManualBackward | None = None

    @property
    def has_manual_backward(self) -> bool:
        return self.manual is not None and self.manual.is_significant

    def in_manual_backward(self, time_ns: Ints) -> Mask:
        return self.manual.ranges.cover(time_ns) if self.manual else np.zeros(len(time_ns), np.bool_)


@dataclass(frozen=True)
class PhaseLine:
    """The host's phase from each start time until the next."""

    start_ns: Ints
    phase: Ints

    def at(self, time_ns: Ints) -> Ints:
        return pick(self.phase, np.searchsorted(self.start_ns, time_ns, "right") - 1, Phase.OTHER)


def find_activities(recording: Recording, links: Links) -> Activities:
    events = recording.events
    # A loader that runs on a background thread does not delay the step.
    is_range = (events.kind == Kind.RANGE) & (events.lane == recording.steps.lane)
    data = is_range & recording.of_kind(FrameworkKind.LOADER_FETCH)
    optimizer = is_range & ~data & recording.of_kind(*PHASE_RANGES)
    backward = _with_seeds(recording, links, _backward_passes(recording, links))
    has_closure = optimizer.copy()
    has_closure[optimizer] = np.searchsorted(backward.start_ns, events.start_ns[optimizer]) < np.searchsorted(
        backward.start_ns, events.end_ns[optimizer]
    )
    manual = find_manual_backward(recording, links, backward, Intervals.of(events, data | (optimizer & ~has_closure)))
    by_hand = manual.ranges
    return Activities(
        Intervals.of(events, data),
        Intervals.union(np.append(backward.start_ns, by_hand.start_ns), np.append(backward.end_ns, by_hand.end_ns)),
        Intervals.of(events, optimizer & ~has_closure),
        Intervals.of(events, optimizer & has_closure),
        manual,
    )


def _backward_passes(recording: Recording, links: Links) -> Intervals:
    """Return the recorded calls of the autograd engine or, in a stock trace, each uninterrupted run of nodes."""
    events = recording.events
    is_pass = events.kind == Kind.BACKWARD_PASS
    if is_pass.any():
        return Intervals.of(events, is_pass | links.is_node)
    # After the last node, the engine's own threads run callbacks such as DDP's.
    is_engines = recording.lanes_of(links.is_node) & ~recording.lanes_of(links.is_maker & (links.node == NONE))
    is_engines[recording.steps.lane] = False
    on_engine = (events.kind == Kind.OP) & is_engines[events.lane]
    nodes = Intervals.of(events, links.is_node | on_engine)
    other = (events.kind == Kind.OP) & (events.lane == recording.steps.lane) & (links.node == NONE)
    breaks_ns = np.sort(np.concatenate([events.start_ns[other], recording.steps.end_ns]))
    joined = np.searchsorted(breaks_ns, nodes.end_ns[:-1]) == np.searchsorted(breaks_ns, nodes.start_ns[1:], "right")
    end_ns = nodes.end_ns.copy()
    end_ns[:-1][joined] = nodes.start_ns[1:][joined]
    # DDP waits for gloo after the last node, and the trace shows that only on gloo's threads.
    resumes_ns = np.append(breaks_ns, NONE)[np.searchsorted(breaks_ns, end_ns)]
    waits = (resumes_ns > end_ns) & host_collectives(recording).cover((end_ns + resumes_ns) // 2)
    return Intervals.union(nodes.start_ns, np.where(waits, resumes_ns, end_ns))


def host_collectives(recording: Recording) -> Intervals:
    return Intervals.of(recording.events, recording.of_kind(FrameworkKind.HOST_COLLECTIVE))


def _with_seeds(recording: Recording, links: Links, passes: Intervals) -> Intervals:
    """Extend each pass backwards over the op with which `backward()` creates its first gradient."""
    events, steps = recording.events, recording.steps
    rows = np.flatnonzero((events.kind == Kind.OP) & (events.lane == steps.lane) & (links.ops.parent == NONE))
    before = pick(rows, np.searchsorted(events.start_ns[rows], passes.start_ns) - 1)
    seed_ns = pick(events.start_ns, before)
    is_seed = pick(recording.of_kind(FrameworkKind.GRADIENT_SEED), before, False)
    is_seed &= steps.containing(seed_ns) == steps.containing(passes.start_ns)
    return Intervals.union(np.where(is_seed, seed_ns, passes.start_ns), passes.end_ns)


def find_phases(
    recording: Recording, links: Links, activities: Activities, in_module: Mask | None, is_worker: Mask
) -> PhaseLine:
    """Return the host's phase over time.

    `in_module` marks the ops that ran inside a module, if that is known, and `is_worker` the workers' lanes.
    """
    layers = [
        (Phase.OPTIMIZER, activities.closures),
        (Phase.FORWARD, _forward_passes(recording, links, activities, in_module, is_worker)),
        *([(Phase.FORWARD, activities.manual.forward_ranges)] if activities.manual else []),
        (Phase.OPTIMIZER, activities.optimizer),
        (Phase.DATA, activities.data),
        (Phase.BACKWARD, activities.backward),
    ]
    start_ns = distinct(np.concatenate([[0], *(intervals.edges_ns for _, intervals in layers)]))
    phase = np.full(len(start_ns), Phase.OTHER, np.int8)
    for value, intervals in layers:
        phase[intervals.cover(start_ns)] = value
    changes = np.append(True, np.diff(phase) != 0)
    return PhaseLine(start_ns[changes], phase[changes])


def _forward_passes(
    recording: Recording, links: Links, activities: Activities, in_module: Mask | None, is_worker: Mask
) -> Intervals:
    """Return the forward passes.

    Each runs from the model's first op to the next backward pass in the same step, or else to the model's last op.
    """
    events, steps, backward = recording.events, recording.steps, activities.backward
    is_op = (events.kind == Kind.OP) & (links.node == NONE) & ((events.lane == steps.lane) | is_worker[events.lane])
    for taken in (activities.data, activities.optimizer, backward):
        is_op &= ~taken.cover(events.start_ns)
    is_model = is_op & (links.is_maker if in_module is None else links.is_maker | in_module)
    if not is_model.any():
        is_model = is_op
    rows = links.ops.outermost(is_op)[is_model]
    rows = rows[np.diff(rows, prepend=NONE) != 0]
    rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
    if not len(rows):
        return Intervals(rows, rows)
    start_ns = events.start_ns[rows]
    fences_ns = distinct(np.concatenate([backward.start_ns, steps.start_ns, steps.end_ns]))
    stretch = np.searchsorted(fences_ns, start_ns, "right")
    first = np.flatnonzero(np.append(True, np.diff(stretch) != 0))
    last_end_ns = np.maximum.reduceat(events.end_ns[rows], first)
    fence_ns = np.append(fences_ns, NONE)[stretch[first]]
    return Intervals.union(start_ns[first], np.where(among(fence_ns, backward.start_ns), fence_ns, last_end_ns))
