"""Memory by line."""

import numpy as np

from backspan.analysis.attribution import Attribution
from backspan.recording import NONE, Ints, pick


def allocated_by_site(attribution: Attribution) -> Ints | None:
    """Bytes that each line's forward ops allocate in a step, on the reported clock's side; None if not recorded."""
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
