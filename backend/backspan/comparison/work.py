"""Compares what a line does, which is counted and so does not depend on the clock or the machine."""

from collections import Counter
from typing import TypeVar

from backspan.comparison.schema import CountChange, WorkName
from backspan.model.report import LineRow, Report

# Pooling repeats rounds their means.
_SAME = 1e-3
# Two lines of the same text whose times differ more than this do not do the same work.
_ALIKE = 3
_Key = TypeVar("_Key")


def work_changes(base: LineRow | None, new: LineRow | None, known: set[WorkName]) -> list[CountChange]:
    """List the counts that differ. A line that a run lacks did nothing there."""
    ours, theirs = _counts(base), _counts(new)
    return [
        CountChange(name, old, now)
        for name, old in ours.items()
        if name in known and old is not None and (now := theirs[name]) is not None
        if abs(now - old) > _SAME * max(old, now, 1)
    ]


def same_work_elsewhere(base: dict[_Key, LineRow], new: dict[_Key, LineRow]) -> list[tuple[_Key, _Key]]:
    """Pair each line that only BASE ran with the one line of the same text and calls that only NEW ran.

    A rewritten copy of a function repeats most of its lines, which would otherwise all seem removed and added.
    """
    gone, added = (
        {key: (row.source, row.calls) for key, row in side.items() if key not in other and row.source}
        for side, other in ((base, new), (new, base))
    )
    counts = Counter(gone.values()), Counter(added.values())
    places = {work: key for key, work in added.items() if counts[0][work] == counts[1][work] == 1}
    pairs = [(key, places[work]) for key, work in gone.items() if work in places]
    return [
        (old, now)
        for old, now in pairs
        if base[old].total_us / _ALIKE <= new[now].total_us <= base[old].total_us * _ALIKE
    ]


def counted_in(report: Report) -> set[WorkName]:
    """Name the counts that the run has. Where shapes vary, FLOPs and bytes are only estimates."""
    known: set[WorkName] = set()
    if any(row.calls is not None for row in report.lines):
        known.add("ops")
    if any(row.node_calls is not None for row in report.lines):
        known.add("nodes")
    if report.roofline and not report.roofline.shapes_vary and any(row.bound for row in report.lines):
        known |= {"flops", "bytes"}
    return known


def _counts(row: LineRow | None) -> dict[WorkName, float | None]:
    if row is None:
        return {"ops": 0, "nodes": 0, "flops": 0, "bytes": 0}
    passes = [row.bound.forward, row.bound.backward] if row.bound else []
    # A line whose ops have no model did work of unknown size.
    is_known = bool(passes) or row.calls == 0
    return {
        "ops": row.calls,
        "nodes": row.node_calls,
        "flops": sum(one.flops for one in passes) if is_known else None,
        "bytes": sum(one.bytes for one in passes) if is_known else None,
    }
