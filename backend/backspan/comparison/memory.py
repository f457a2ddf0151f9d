"""Compares what two runs hold at their peaks. Sizes are counted and not timed, so a change has no interval."""

from backspan.comparison.line_identity import Place
from backspan.comparison.schema import MemoryChange
from backspan.model.memory import KINDS, Alive, MemoryPool
from backspan.model.report import Report

_MOST_LINES = 200


def comparable_pools(base: Report, new: Report) -> tuple[MemoryPool, MemoryPool] | None:
    """Return the first pool of each, if both are a GPU's or both the host's, and both count the same things."""
    if not (base.memory and new.memory):
        return None
    ours, theirs = base.memory[0], new.memory[0]
    is_alike = ours.includes_earlier == theirs.includes_earlier and ours.name.split()[0] == theirs.name.split()[0]
    return (ours, theirs) if is_alike else None


def are_unlike(base: MemoryPool, new: MemoryPool) -> bool:
    inputs = {pool.at_peak.kinds.get("inputs") if pool.at_peak else None for pool in (base, new)}
    return (base.steps_vary or new.steps_vary) and (len(inputs) > 1 or None in inputs)


def changes_by_kind(base: Alive, new: Alive) -> list[MemoryChange]:
    if not (base.kinds and new.kinds):
        return []
    sizes = ((kind, base.kinds.get(kind, 0), new.kinds.get(kind, 0)) for kind in KINDS)
    return [MemoryChange(kind, None, None, None, old, now, now - old) for kind, old, now in sizes if old or now]


def changes_by_line(base: Alive, new: Alive, places: dict[Place, Place]) -> list[MemoryChange]:
    """Return the rows that changed, largest change first. A line that is gone keeps its place in BASE."""
    if base.lines is None or new.lines is None:
        return []
    rows: dict[object, MemoryChange] = {}
    for row in new.lines:
        key: object = (row.file, row.line) if row.file else row.name
        rows[key] = MemoryChange(row.name, row.file, row.line, row.source, 0, row.bytes, row.bytes)
    for row in base.lines:
        place = (row.file, row.line or 0) if row.file else None
        key = (places.get(place) or ("gone", place)) if place else row.name
        change = rows.setdefault(key, MemoryChange(row.name, row.file, row.line, row.source, 0, 0, 0))
        change.base_bytes, change.delta_bytes = row.bytes, change.new_bytes - row.bytes
    changed = (row for row in rows.values() if row.delta_bytes)
    return sorted(changed, key=lambda row: -abs(row.delta_bytes))[:_MOST_LINES]
