"""Finds the parts of a backward pass that a program runs by hand, outside autograd, as some pipeline schedules do."""

import re
from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.links import Links
from backspan.analysis.intervals import Intervals
from backspan.model.columns import NONE, Ints, Mask, among, pick
from backspan.model.op_kinds import DeviceKind, FrameworkKind, OpKind
from backspan.model.recording import Kind, Recording

# Pipeline schedules write B for the gradient of a stage's input, and W for that of its weights.
_BACKWARD_RANGE = r"\((B|W)\)$|(?i:(?<![a-z])(backward|bwd|[dw]grad)(?![a-z]))"
_FORWARD_RANGE = r"\(F\)$|(?i:(?<![a-z])(forward|fwd)(?![a-z]))"
_AROUND_A_PASS = r"(?i)hook|prefetch|(pre|post|before|after)[-_ ]?(backward|bwd|forward|fwd)"
# Work outside autograd matters from this share of the work inside it.
_LEAST_SHARE = 0.1
# Work that belongs to no op matters from this share, since most programs have a little that is neither pass.
_LEAST_UNNAMED_SHARE = 0.5


@dataclass(frozen=True)
class ManualBackward:
    # The user's ranges that are named as backward work and do it outside autograd.
    ranges: Intervals
    # If there are such ranges: those that are named as forward work. They may hold no op, so nothing else shows them.
    forward_ranges: Intervals
    # Whether so much work outside autograd is or may be backward work that the passes cannot be compared.
    is_significant: bool


def find_manual_backward(recording: Recording, links: Links, passes: Intervals, elsewhere: Intervals) -> ManualBackward:
    """`passes` are autograd's backward passes, and `elsewhere` is the time of the loader and the optimizer."""
    events = recording.events
    call, work, cost_ns = _costs(recording, links)
    time_ns = events.start_ns[call]
    in_autograd = passes.cover(time_ns) | (links.node[call] != NONE)
    is_free = ~in_autograd & ~elsewhere.cover(time_ns) & (recording.steps.containing(time_ns) != NONE)
    autograd_ns = cost_ns[in_autograd].sum()
    never = Intervals(time_ns[:0], time_ns[:0])
    # Work that made a node is forward work, whatever it is called.
    is_free &= ~pick(links.is_maker, links.owner[call], False)
    if cost_ns[is_free].sum() <= _LEAST_SHARE * autograd_ns:
        return ManualBackward(never, never, False)
    call, work, cost_ns, time_ns = call[is_free], work[is_free], cost_ns[is_free], time_ns[is_free]

    def inside(*kinds: OpKind) -> Mask:
        found: Mask = links.ops.inside(recording.of_kind(*kinds) & (events.kind == Kind.OP))[call]
        return found

    def matters(rows: Mask, share: float = _LEAST_SHARE) -> bool:
        return bool(cost_ns[rows].sum() > share * autograd_ns)

    has_no_op = links.owner[call] == NONE
    is_product = inside(OpKind.PRODUCT, OpKind.CONVOLUTION, OpKind.ATTENTION)
    by_kernel = recording.names_of_kind(DeviceKind.BACKWARD_KERNEL)[events.name[work]] & ~inside(OpKind.BUILT_IN)
    is_named = inside(OpKind.GRADIENT) | by_kernel
    ranges = _named_ranges(recording, _BACKWARD_RANGE, _FORWARD_RANGE)
    if matters(ranges.cover(time_ns) & (is_product | is_named | has_no_op)):
        return ManualBackward(ranges, _named_ranges(recording, _FORWARD_RANGE, _BACKWARD_RANGE), True)
    is_late = is_product & _before_the_update(recording, passes, time_ns)
    is_significant = matters(is_named | is_late) or matters(has_no_op, _LEAST_UNNAMED_SHARE)
    return ManualBackward(never, never, bool(autograd_ns) and is_significant)


def _costs(recording: Recording, links: Links) -> tuple[Ints, Ints, Ints]:
    """Return the host event, the event and the duration of each kernel that computes, or else of each innermost op."""
    events = recording.events
    if events.on_device.any():
        computes = (events.kind == Kind.KERNEL) & ~recording.of_kind(DeviceKind.COLLECTIVE_KERNEL)
        work = np.flatnonzero(computes & (links.launch != NONE))
        return links.launch[work], work, events.end_ns[work] - events.start_ns[work]
    ops = np.flatnonzero(events.kind == Kind.OP)
    duration_ns, parent = events.end_ns[ops] - events.start_ns[ops], links.ops.parent[ops]
    nested_ns = np.bincount(parent + 1, duration_ns, len(events) + 1)[ops + 1].astype(np.int64)
    return ops, ops, np.maximum(duration_ns - nested_ns, 0)


def _named_ranges(recording: Recording, one_pass: str, other_pass: str) -> Intervals:
    events = recording.events
    rows = np.flatnonzero((events.kind == Kind.RANGE) & (events.lane == recording.steps.lane))
    names = {name: recording.names[name] for name in set(events.name[rows].tolist())}
    wanted = [
        at
        for at, name in names.items()
        if re.search(one_pass, name) and not (re.search(other_pass, name) or re.search(_AROUND_A_PASS, name))
    ]
    rows = rows[among(events.name[rows], wanted)]
    return Intervals.union(events.start_ns[rows], events.end_ns[rows])


def _before_the_update(recording: Recording, passes: Intervals, time_ns: Ints) -> Mask:
    """Return which times lie between the last backward pass and the optimizer, where deferred gradients are made."""
    updates_ns = np.sort(recording.events.start_ns[recording.of_kind(FrameworkKind.OPTIMIZER_STEP)])
    last = np.searchsorted(passes.end_ns, updates_ns, "right") - 1
    # Only the first optimizer after a pass counts, since an evaluation may run before another.
    is_first = (last != NONE) & (np.diff(last, prepend=NONE) != 0)
    return Intervals.union(passes.end_ns[last[is_first]], updates_ns[is_first]).cover(time_ns)
