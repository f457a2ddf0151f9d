"""Cuts the charged pieces further, until each slice lies in at most one call."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.bounds.caching import once_per_attribution
from backspan.analysis.bounds.calls import Calls, find_calls
from backspan.analysis.bounds.formulas.table import entry_of
from backspan.model.columns import NONE, Columns, Ints, Mask, pick, row_numbers, rows_of, unset
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.recording import Kind

# An op that is not in the table only dispatches if its own time is within this for itself and for each op inside it.
_DISPATCH_NS = 20_000


@dataclass
class Slices(Columns):
    """Their durations add up to those of the pieces."""

    piece: Ints
    duration_ns: Ints
    call: Ints
    # Outside calls: the op that is not in the table, and that did this work itself or launched it.
    unlisted: Ints


@once_per_attribution
def find_slices(attribution: Attribution) -> Slices:
    calls = find_calls(attribution)
    return _on_device(attribution, calls) if attribution.clock == "device" else _on_host(attribution, calls)


def _on_device(attribution: Attribution, calls: Calls) -> Slices:
    pieces, structure = attribution.ledger.charges.pieces, attribution.structure
    piece = rows_of(pieces.duration_ns != 0)
    launch = np.where(pieces.work[piece] != NONE, pieces.event[piece], NONE)
    call = pick(calls.of_event, launch)
    unlisted = np.where(call == NONE, pick(structure.links.ops.parent, launch), NONE)
    return Slices(piece, pieces.duration_ns[piece], call, unlisted)


def _on_host(attribution: Attribution, calls: Calls) -> Slices:
    """Take the calls and the unlisted ops' own time out of the pieces. What is left of each piece is one more slice."""
    pieces, events = attribution.ledger.charges.pieces, attribution.structure.recording.events
    owner, own_start_ns, own_end_ns = _own_stretches(attribution, _unlisted_ops(attribution, calls))
    event = np.append(calls.event, owner)
    start_ns = np.append(events.start_ns[calls.event], own_start_ns)
    end_ns = np.append(events.end_ns[calls.event], own_end_ns)
    # A thread that no piece is about, such as a loader's, does not hold up the step.
    timed = rows_of(pieces.duration_ns > 0)
    timed = timed[np.argsort(pieces.time_ns[timed], kind="stable")]
    lane, from_ns = pick(events.lane, pieces.event[timed]), pieces.time_ns[timed]
    left_ns = pieces.duration_ns[timed]
    is_counted = np.bincount(lane + 1, minlength=len(attribution.structure.recording.lanes) + 1)[1:] > 0

    first = np.maximum(np.searchsorted(from_ns, start_ns, "right") - 1, 0)
    count = np.maximum(np.searchsorted(from_ns, end_ns) - first, 0) * is_counted[events.lane[event]]
    stretch = np.repeat(row_numbers(len(event)), count)
    at = np.arange(len(stretch)) + (first + count - np.cumsum(count))[stretch]
    shared_ns = np.minimum(end_ns[stretch], from_ns[at] + left_ns[at]) - np.maximum(start_ns[stretch], from_ns[at])
    kept = (shared_ns > 0) & (lane[at] == events.lane[event[stretch]])
    stretch, at, shared_ns = stretch[kept], at[kept], shared_ns[kept]
    left_ns -= np.bincount(at, shared_ns, len(timed)).astype(np.int64)

    del start_ns, end_ns, lane, from_ns, first, count
    is_call, rest = stretch < len(calls.event), timed[left_ns != 0]
    taken = Slices(timed[at], shared_ns, np.where(is_call, stretch, NONE), np.where(is_call, NONE, event[stretch]))
    return Slices.join([taken, Slices(rest, left_ns[left_ns != 0], unset(len(rest)), unset(len(rest)))])


def _own_stretches(attribution: Attribution, wanted: Mask) -> tuple[Ints, Ints, Ints]:
    """Return the op, start and end of each stretch in which a wanted op ran no other, unless it only dispatched."""
    events, parent = attribution.structure.recording.events, attribution.structure.links.ops.parent
    ops, children = rows_of(wanted), rows_of(pick(wanted, parent, False))
    owner = np.append(ops, parent[children])
    start_ns = np.append(events.start_ns[ops], events.end_ns[children])
    end_ns = np.append(events.end_ns[ops], events.start_ns[children])
    start_ns, end_ns = (time_ns[np.lexsort((time_ns, owner))] for time_ns in (start_ns, end_ns))
    owner.sort()
    works = (np.bincount(owner, end_ns - start_ns - _DISPATCH_NS) > 0)[owner]
    return owner[works], start_ns[works], end_ns[works]


def _unlisted_ops(attribution: Attribution, calls: Calls) -> Mask:
    """Return the ops outside calls that may do work of their own, such as custom functions and compiled graphs."""
    recording = attribution.structure.recording
    is_known = recording.of_kind(
        OpKind.DISPATCH_ONLY,
        FrameworkKind.BUILT_IN_NODE,
        FrameworkKind.NODE_WRAPPER,
        FrameworkKind.GRADIENT_ACCUMULATION,
        FrameworkKind.GUARD,
    )
    # An op of the table that is not a call only hands its work on.
    is_known |= recording.named(entry_of)
    found: Mask = (recording.events.kind == Kind.OP) & (calls.of_event == NONE) & ~is_known
    return found
