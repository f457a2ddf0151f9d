"""Thins a pool's curve for drawing, and splits it by kind."""

import numpy as np

from backspan.analysis.memory.alive import BlockNames
from backspan.analysis.memory.kinds import UNKNOWN
from backspan.model.blocks import Blocks
from backspan.model.columns import NONE, Ints, distinct, pick
from backspan.model.memory import KINDS, CurvePlace, MemoryPool


def outline(time_ns: Ints, level: Ints, buckets: int) -> Ints:
    """Return the rows that draw the curve: the lowest, the highest and the last in each bucket of time."""
    if len(level) <= 3 * buckets:
        return np.arange(len(level))
    bounds = np.searchsorted(
        time_ns, np.linspace(time_ns[0], time_ns[-1], buckets, endpoint=False)[1:].astype(np.int64)
    )
    rows = {0}
    for first, last in zip([0, *bounds.tolist()], [*bounds.tolist(), len(level)], strict=True):
        if first < last:
            rows |= {first + int(level[first:last].argmin()), first + int(level[first:last].argmax()), last - 1}
    return np.array(sorted(rows))


def add_kinds_and_places(pool: MemoryPool, blocks: Blocks, names: BlockNames, time_ns: Ints) -> None:
    """`time_ns` has the times of the pool's points."""
    known = distinct(blocks.kind[blocks.kind != UNKNOWN]).tolist()
    levels = {KINDS[kind]: blocks.select(blocks.kind == kind).bytes_at(time_ns) for kind in known}
    levels["unknown"] = np.array(pool.allocated_bytes) - sum(levels.values())
    pool.kind_bytes = {kind: level.tolist() for kind, level in levels.items() if level.any()}
    if names.sites and names.sites_are_lines:
        order = np.argsort(blocks.start_ns, kind="stable")
        order = order[blocks.start_ns[order] >= time_ns[0]]
        site = pick(blocks.site[order], np.searchsorted(blocks.start_ns[order], time_ns, "right") - 1)
        used = distinct(site[site != NONE])
        pool.places = [CurvePlace(names.sites[index].file, names.sites[index].line) for index in used.tolist()]
        pool.place_at = np.where(site == NONE, NONE, np.searchsorted(used, site)).tolist()
