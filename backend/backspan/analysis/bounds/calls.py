"""Finds the calls that do a recording's work, and what each must compute and move. No call contains another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import classify
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.bounds.caching import once_per_attribution
from backspan.analysis.bounds.formulas import table
from backspan.analysis.bounds.formulas.inputs import Cost, Inputs, narrowest_float
from backspan.analysis.bounds.formulas.table import MATRIX_FAMILIES, Family, OpFormula
from backspan.analysis.sums import group_by
from backspan.model.columns import NONE, Ints, Mask, distinct, pick, row_numbers, rows_of, unset
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind

Floats = NDArray[np.float64]
FAMILIES = list(Family)


@dataclass
class Calls:
    # For each event of the recording, the call that it is or lies in.
    of_event: Ints
    # The other columns have an entry for each call, in the order of the events.
    event: Ints
    family: Ints  # Indexes into `FAMILIES`.
    step: Ints
    # What the call is charged to, as in `Charges`.
    op: Ints
    rest: Ints
    is_backward: Mask
    cost: Ints  # Indexes into `costs`.
    costs: list[Cost]

    def of_family(self, *families: Family) -> Mask:
        found: Mask = np.array([family in families for family in FAMILIES])[self.family]
        return found


@once_per_attribution
def find_calls(attribution: Attribution) -> Calls:
    structure = attribution.structure
    recording = structure.recording
    events = recording.events
    entries = list(map(table.entry_of, recording.names))
    family = np.array([FAMILIES.index(entry.family) if entry else NONE for entry in entries], np.int8)[events.name]
    outermost = structure.links.ops.outermost(_does_work(structure, family))
    rows = rows_of(outermost == row_numbers(len(events)))
    position = unset(len(events))
    position[rows] = row_numbers(len(rows))
    start_ns = events.start_ns[rows]
    calls = Calls(
        pick(position, outermost),
        rows,
        family[rows],
        recording.steps.containing(start_ns),
        *classify(structure, attribution.phases, rows, start_ns),
        unset(len(rows)),
        [],
    )
    if recording.shapes:
        _add_costs(attribution, calls, entries)
        _add_old_convolutions(structure, calls)
        sparse = calls.of_event[recording.named(table.SPARSE_ONLY.__contains__)]
        calls.cost[sparse[sparse != NONE]] = NONE
    return calls


def _does_work(structure: Structure, family: Ints) -> Mask:
    """Return the ops of the table, less those that only hand their work on to other ops."""
    recording, ops = structure.recording, structure.links.ops
    events = recording.events
    listed: Mask = (events.kind == Kind.OP) & (family != NONE)
    is_matrix = listed & pick(np.array([one in MATRIX_FAMILIES for one in FAMILIES]), family, False)
    around = pick(ops.nearest(listed), ops.parent)
    inner = rows_of((around != NONE) & (events.kind == Kind.OP))
    outer = around[inner]
    calls_itself = events.name[outer] == events.name[inner]
    # Under torch.func an op records one sample's shapes, and delegates the batched work to itself or to `matmul`.
    # Under autocast it casts its inputs and calls itself.
    rank = np.zeros(len(recording.shapes), np.int32)
    for at in distinct(events.shape[np.append(inner[calls_itself], outer[calls_itself])]).tolist():
        if at != NONE:
            rank[at] = max(map(len, recording.shapes[at].tensors), default=0)
    is_batched = calls_itself & (pick(rank, events.shape[inner]) > pick(rank, events.shape[outer]))
    # A CPU runs an op over a list as one op for each tensor.
    loops = listed[inner] & recording.names_of_kind(OpKind.MULTI_TENSOR)[events.name[outer]]
    listed[outer[loops]] = False
    batched = distinct(outer[is_batched])
    while len(batched):
        listed[batched] = False
        batched = around[batched][pick(events.name, around[batched]) == events.name[batched]]
    is_product = family[outer] == FAMILIES.index(Family.PRODUCT)
    by_group = recording.names_that(table.GROUPED_PRODUCTS.__contains__)[events.name[outer]] & is_matrix[inner]
    hands_on = np.where(
        is_matrix[outer],
        calls_itself | by_group | (is_product & recording.names_that(table.MATMUL.__eq__)[events.name[inner]]),
        is_matrix[inner] | structure.links.is_maker[inner],
    )
    wrappers = distinct(outer[hands_on])
    while len(wrappers):
        listed[wrappers] = False
        wrappers = distinct(around[wrappers])
        wrappers = wrappers[wrappers != NONE]
        # A convolution may run as products, and is still the op that counts.
        wrappers = wrappers[~is_matrix[wrappers] | (family[wrappers] == FAMILIES.index(Family.PRODUCT))]
    return listed


def _add_costs(attribution: Attribution, calls: Calls, entries: list[OpFormula | None]) -> None:
    recording = attribution.structure.recording
    events = recording.events
    rows = rows_of(events.args[calls.event] != NONE)
    name, args = events.name[calls.event[rows]], events.args[calls.event[rows]]
    needs_size = np.array([bool(entry and entry.formula in table.NEED_ALLOCATION) for entry in entries])[name]
    allocated_bytes = np.zeros(len(rows), np.int64)
    allocated_bytes[needs_size] = _largest_allocations(attribution, calls, rows[needs_size])
    sizes = distinct(allocated_bytes)
    group, keys = group_by([name, args, np.searchsorted(sizes, allocated_bytes)])
    list_dtype = narrowest_float(recording.args)
    found = [
        entry and table.cost_of(entry.formula, Inputs(recording.args[at], list_dtype, int(sizes[size])))
        for entry, at, size in ((entries[name], at, size) for name, at, size in keys)
    ]
    calls.cost[rows] = _numbered(calls, found)[group]


def _numbered(calls: Calls, found: list[Cost | None]) -> Ints:
    """Add the costs that are known to `calls.costs`, and return the index of each or -1."""
    is_known = np.array([cost is not None for cost in found], np.bool_)
    numbers = np.where(is_known, len(calls.costs) + np.cumsum(is_known) - 1, NONE)
    calls.costs += [cost for cost in found if cost is not None]
    return numbers


def _largest_allocations(attribution: Attribution, calls: Calls, wanted: Ints) -> Ints:
    """Return the size of the largest allocation in each wanted call, which is taken to be its result, or 0."""
    allocations = attribution.structure.recording.allocations
    sizes = np.zeros(len(calls.event), np.int64)
    if allocations is not None and len(wanted):
        made = rows_of((allocations.size_bytes > 0) & (allocations.on_device == (attribution.clock == "device")))
        event = attribution.structure.links.ops.at(allocations.lane[made], allocations.time_ns[made])
        call = pick(calls.of_event, event)
        np.maximum.at(sizes, call[call != NONE], allocations.size_bytes[made][call != NONE])
    return sizes[wanted]


def _add_old_convolutions(structure: Structure, calls: Calls) -> None:
    """Fill in the costs of convolutions from before torch 2.1.

    Those traces record no stride, but the backward op shows the output's shape. Which gradients it computed is visible
    only in traces from 2021, where each gradient is a separate op.
    """
    recording = structure.recording
    events = recording.events
    is_backward = recording.names_that(table.CONVOLUTION_PASSES.__contains__)[events.name[calls.event]]
    unknown = rows_of((calls.cost == NONE) & is_backward & (events.args[calls.event] != NONE))
    if not len(unknown):
        return
    rows = calls.event[unknown]
    is_gradient = recording.named(lambda name: name.endswith(table.CONVOLUTION_GRADIENTS))
    gradients = np.bincount(structure.links.ops.parent[is_gradient] + 1, minlength=len(events) + 1)[rows + 1]
    group, keys = group_by([events.name[rows], events.args[rows], np.minimum(gradients, 2)])
    passes = [
        table.cost_of(table.CONVOLUTION_PASSES[recording.names[name]], Inputs(recording.args[at]))
        for name, at, _ in keys
    ]
    backward = [
        Cost(count * one.flops, [*one.writes, *one.reads[-count:]], one.reads[-count:], one.dtype)
        if one and count
        else None
        for one, (_, _, count) in zip(passes, keys, strict=True)
    ]
    calls.cost[unknown] = _numbered(calls, backward)[group]
    forward = pick(calls.of_event, calls.op[unknown])
    lacks = pick(calls.of_family(Family.CONVOLUTION) & (calls.cost == NONE) & ~is_backward, forward, False)
    calls.cost[forward[lacks]] = _numbered(calls, passes)[group][lacks]
