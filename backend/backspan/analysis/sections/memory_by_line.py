"""Finds the memory that each line allocates, and the memory that it saves for the backward pass."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.memory.trace_blocks import ops_of_nodes
from backspan.model.captured import Saved
from backspan.model.columns import NONE, Ints, pick


def allocated_by_site(attribution: Attribution) -> Ints | None:
    """Return the bytes that each line's forward ops allocate in a step, or None if that was not recorded.

    Only device memory counts on the device's clock, and only host memory on the host's.
    """
    detail = attribution.detail
    if detail is None or detail.recording.allocations is None or detail.recording.marks is None:
        return None
    allocations, marks, steps = detail.recording.allocations, detail.recording.marks, detail.recording.steps
    time_ns = allocations.time_ns
    site = pick(marks.site, marks.at(time_ns))
    counted = (allocations.size_bytes > 0) & (allocations.on_device == (attribution.clock == "device"))
    counted &= (site != NONE) & (steps.containing(time_ns) != NONE)
    for elsewhere in (detail.activities.data, detail.activities.backward, detail.activities.optimizer):
        counted &= ~elsewhere.cover(time_ns)
    return np.rint(np.bincount(site[counted], allocations.size_bytes[counted], len(marks.sites)) / len(steps)).astype(
        np.int64
    )


def saved_on_clock(attribution: Attribution) -> Saved | None:
    """Return the saved storages on the side of the report's clock, and the nodes that do not expose theirs."""
    saved = attribution.detail.recording.saved if attribution.detail else None
    if saved is None:
        return None
    return saved.select((saved.on_device == (attribution.clock == "device")) | (saved.size_bytes == NONE))


def saved_by_site(attribution: Attribution) -> Ints | None:
    """Return the bytes that each line had saved when the backward pass began, or -1 if a node does not expose them."""
    if (saved := saved_on_clock(attribution)) is None:
        return None
    labels = attribution.detailed.labels
    site = pick(labels.site, ops_of_nodes(attribution.detailed.structure, saved.sequence))
    sizes = np.rint(np.bincount(site + 1, saved.size_bytes, len(labels.sites) + 1)).astype(np.int64)
    sizes[site[saved.size_bytes == NONE] + 1] = NONE
    return sizes[1:]
