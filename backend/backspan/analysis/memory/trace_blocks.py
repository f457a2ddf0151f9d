"""Pairs a trace's allocations with their releases, and adds what a capture saw of the storages."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import Rest, classify
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.memory.kinds import ACTIVATIONS, GRADIENTS, OPTIMIZER, PARAMETERS, MemoryPhases, fill_kinds
from backspan.model.blocks import BEFORE, NEVER, Blocks, Sightings
from backspan.model.columns import NONE, Ints, Mask, pick
from backspan.model.memory import MADE_UP_ADDRESS
from backspan.model.recording import Allocations


def trace_blocks(attribution: Attribution, allocations: Allocations, time_ns: Ints, device: int) -> Blocks:
    """`time_ns` has the times of one pool's allocations, with no ties."""
    blocks, census = _paired(attribution, allocations, time_ns), attribution.structure.recording.census
    if census:
        blocks = _with_sightings(attribution, blocks, census.sightings.select(census.sightings.device == device))
    fill_kinds(blocks, phases_of(attribution.structure))
    return blocks


def phases_of(structure: Structure) -> MemoryPhases:
    return MemoryPhases(structure.activities.backward, structure.activities.optimizer, structure.activities.data)


def ops_of_nodes(structure: Structure, sequences: Ints) -> Ints:
    """Return the op that made the node with each sequence number, or -1."""
    links, events = structure.links, structure.recording.events
    # A node that ran is linked to its op. A node that did not run is found by the sequence number of its op.
    makers, nodes = np.flatnonzero(links.is_maker), np.flatnonzero(links.origin != NONE)
    sequence, op = events.sequence[np.append(makers, nodes)], np.append(makers, links.origin[nodes])
    order = np.argsort(sequence, kind="stable")
    found = pick(order, np.searchsorted(sequence[order], sequences, "right") - 1)
    return np.where((pick(sequence, found) == sequences) & (sequences != NONE), pick(op, found), NONE)


def _paired(attribution: Attribution, allocations: Allocations, time_ns: Ints) -> Blocks:
    """A block ends at the next event at its address, or with its trace file."""
    structure, labels, window = attribution.structure, attribution.labels, allocations.window
    order = np.lexsort((allocations.address, window))
    end_ns = np.append(time_ns, NEVER)[np.searchsorted(window, window, "right")]
    is_same = (np.diff(allocations.address[order]) == 0) & (np.diff(window[order]) == 0)
    end_ns[order[:-1][is_same]] = time_ns[order[1:][is_same]]
    rows = np.flatnonzero((allocations.size_bytes > 0) & (allocations.address != NONE))
    own = allocations.select(rows)
    event = structure.links.ops.at(own.lane, own.time_ns)
    op, rest, is_backward = classify(structure, attribution.phases, event, own.time_ns)
    site, module = pick(labels.site, op), pick(labels.module, op)
    if marks := structure.recording.marks:
        # A tensor can be created without any op, for example from a list.
        site = np.where(rest == Rest.PYTHON, pick(marks.site, marks.at(own.time_ns)), site)
    kind = np.where(rest == Rest.RECOMPUTATION, ACTIVATIONS, NONE)
    name = pick(structure.recording.events.name, pick(structure.links.owner, op))
    return Blocks(own.size_bytes, time_ns[rows], end_ns[rows], kind, is_backward, site, module, name, rest, own.address)


def _with_sightings(attribution: Attribution, blocks: Blocks, seen: Sightings) -> Blocks:
    """A storage that no block explains is older than the trace, or is not torch's allocator's, as a NumPy array's."""
    found = _block_of(blocks, seen)
    is_new, labels = found == NONE, attribution.labels
    first_ns = attribution.structure.recording.steps.start_ns[0]
    start_ns = np.where(seen.seen_ns == seen.seen_ns.min(initial=NEVER), BEFORE, seen.seen_ns)
    count, marks = int(np.count_nonzero(is_new)), attribution.structure.recording.marks
    added = Blocks(
        *(
            _without_overlaps(seen, start_ns == BEFORE)[is_new],
            start_ns[is_new],
            np.maximum(seen.freed_ns, seen.seen_ns)[is_new],
        ),
        *(seen.kind[is_new], np.zeros(count, np.bool_)),
        site=np.where(start_ns > first_ns, pick(marks.site, marks.at(start_ns)), NONE)[is_new]
        if marks
        else found[is_new],
        address=seen.address[is_new],
    )
    found[is_new] = len(blocks) + np.arange(count)
    blocks = Blocks(*(np.concatenate(pair) for pair in zip(vars(blocks).values(), vars(added).values(), strict=True)))
    blocks.kind[found] = seen.kind
    is_owned = np.isin(seen.kind, (PARAMETERS, GRADIENTS, OPTIMIZER))
    blocks.first_saver, blocks.last_saver, blocks.owned = np.full((3, len(blocks)), NONE)
    blocks.owned[found[is_owned]] = 1
    blocks.first_saver[found[~is_owned]] = seen.first_node[~is_owned]
    blocks.last_saver[found[~is_owned]] = seen.last_node[~is_owned]
    # A parameter, its gradient and its state belong to the first line that uses it, or else that runs its module.
    op = ops_of_nodes(attribution.structure, seen.first_node)
    site_of_module = np.full(len(labels.modules), NONE)
    ops = np.flatnonzero(labels.module != NONE)[::-1]
    site_of_module[labels.module[ops]] = labels.site[ops]
    site = np.where(op != NONE, pick(labels.site, op), pick(site_of_module, seen.module))
    module = np.where(seen.module != NONE, seen.module, pick(labels.module, op))
    name = pick(attribution.structure.recording.events.name, op)
    for column, values in ((blocks.site, site), (blocks.module, module), (blocks.op, name)):
        takes = (values != NONE) & (is_owned | (column[found] == NONE))
        column[found[takes]] = values[takes]
    return blocks


def _without_overlaps(seen: Sightings, is_first: Mask) -> Ints:
    """Return the sizes. Tensors that were made from parts of one NumPy array have storages that overlap."""
    rows = np.flatnonzero(is_first & (seen.address < MADE_UP_ADDRESS))
    rows = rows[np.argsort(seen.address[rows], kind="stable")]
    start, end = seen.address[rows], seen.address[rows] + seen.size_bytes[rows]
    size_bytes = seen.size_bytes.copy()
    size_bytes[rows[1:]] = np.maximum(end[1:] - np.maximum(start[1:], np.maximum.accumulate(end)[:-1]), 0)
    return size_bytes


def _block_of(blocks: Blocks, seen: Sightings) -> Ints:
    """Return the block that was at each storage's address when it was seen, or -1."""
    address, time_ns = np.append(blocks.address, seen.address), np.append(blocks.start_ns, seen.seen_ns)
    order = np.lexsort((time_ns, address))
    latest = np.maximum.accumulate(np.where(order < len(blocks), np.arange(len(order)), NONE))
    found = np.empty(len(order), np.int64)
    found[order] = pick(order, latest)
    found = found[len(blocks) :]
    fits = (pick(blocks.address, found) == seen.address) & (pick(blocks.end_ns, found) >= seen.seen_ns)
    return np.where(fits, found, NONE)
