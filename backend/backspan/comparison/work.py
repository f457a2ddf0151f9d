"""Compares what a line does, which is counted and so does not depend on the clock or the machine."""

from backspan.comparison.schema import CountChange, WorkName
from backspan.model.report import LineRow, Report

# Pooling repeats rounds their means.
_SAME = 1e-3


def work_changes(base: LineRow | None, new: LineRow | None, known: set[WorkName]) -> list[CountChange]:
    """List the counts that differ. A line that a run lacks did nothing there."""
    ours, theirs = _counts(base), _counts(new)
    return [
        CountChange(name, old, now)
        for name, old in ours.items()
        if name in known and old is not None and (now := theirs[name]) is not None
        if abs(now - old) > _SAME * max(old, now, 1)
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
