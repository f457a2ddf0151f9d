"""Folds a long table: keeps its costliest rows, and adds the others up as a remainder."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from backspan.analysis.limits import remainders
from backspan.analysis.limits.remainders import FOLDED_NODES, UNLINKED_SUFFIX, is_remainder
from backspan.analysis.sections.flame_tree import with_most_nodes
from backspan.analysis.sections.timings import module_parents
from backspan.model.columns import NONE
from backspan.model.report import TABLES, Flame, FlameNode, RangeRow, Report

# These tables have a few fixed rows, and are never folded.
_FIXED_ROWS = ("phases", "critical_path", "roles", "work", "rest", "function_rest", "module_rest", "range_rest")
# A table that is not named here gets the default title and remainder.
_TITLES = {"flop_ops": "FLOPs"}
_JOINS: dict[str, Callable[[list[Any]], Any]] = {"kernels": remainders.kernel_row, "flop_ops": remainders.flop_row}


@dataclass
class Foldable:
    """One of the report's lists, with the way to shorten it."""

    title: str
    # Its rows, costliest first, without any remainder.
    rows: Sequence[Any]
    # Keeps that many of the first rows, and returns how many it folded.
    keep: Callable[[int], int]
    # In a tree, the ids of the rows that have children. Each may get a remainder as large as itself.
    parents: frozenset[int] = frozenset()


def foldable_tables(report: Report) -> Iterator[Foldable]:
    """Yield every list of the report that can grow without bound.

    Call their `keep` in this order, because the shapes that remain depend on the ops that remain.
    """
    special = {
        **{name: _with_rest(report, name) for name in ("lines", "functions", "ops")},
        "shapes": _shapes(report),
        "op_rest": _unlinked_nodes(report),
        "modules": _tree(report, "modules", module_parents(report.modules), remainders.module_row),
        "ranges": _tree(report, "ranges", _range_parents(report.ranges), remainders.range_row),
    }
    yield from special.values()
    for name, table in TABLES.items():
        if name in special or table.is_shared_by_ranks or name in _FIXED_ROWS:
            continue
        title = _TITLES.get(name, name.replace("_", " "))
        yield _with_last_row(report, name, title, table.cost_of, _JOINS.get(name, remainders.summed_row))
    moments = (one for pool in report.memory for one in (pool.at_peak, pool.failure and pool.failure.alive))
    for alive in {id(one): one for one in moments if one}.values():
        for name in (name for name, rows in vars(alive).items() if rows and isinstance(rows, list)):
            yield _with_last_row(alive, name, "memory at the peak", lambda row: abs(row.bytes), remainders.held_row)
    if report.flame:
        yield _flame(report.flame, "modules")
        yield _flame(report.flame, "stacks")


def _ranked(rows: Sequence[Any], cost: Callable[[Any], float]) -> list[Any]:
    return sorted((row for row in rows if not is_remainder(row)), key=lambda row: -cost(row))


def _split(rows: Sequence[Any], wanted: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return the wanted rows and the others, each in the table's own order."""
    ids = set(map(id, wanted))
    return [row for row in rows if id(row) in ids], [row for row in rows if id(row) not in ids]


def _with_rest(report: Report, table: str) -> Foldable:
    """Fold rows into the separate table of remainders."""
    ranked, rest = _ranked(getattr(report, table), TABLES[table].cost_of), TABLES[table].rest
    assert rest is not None

    def keep(count: int) -> int:
        if count < len(ranked):
            kept, folded = _split(getattr(report, table), ranked[:count])
            setattr(report, table, kept)
            setattr(report, rest, remainders.with_rest(getattr(report, rest), folded))
        return len(ranked) - count

    return Foldable(table, ranked, keep)


def _with_last_row(
    owner: object, table: str, title: str, cost: Callable[[Any], float], join: Callable[[list[Any]], Any]
) -> Foldable:
    """Fold rows into one last row of the same table, which `join` makes."""
    ranked = _ranked(getattr(owner, table), cost)

    def keep(count: int) -> int:
        if count < len(ranked):
            kept, folded = _split(getattr(owner, table), ranked[:count])
            setattr(owner, table, [*kept, join(folded)])
        return len(ranked) - count

    return Foldable(title, ranked, keep)


def _shapes(report: Report) -> Foldable:
    """Fold the shapes. They share `op_rest` with the ops, so their remainder is the kept ops less the kept shapes."""
    ranked, op_count = _ranked(report.shapes, TABLES["shapes"].cost_of), len(report.ops)

    def keep(count: int) -> int:
        if count == len(ranked) and len(report.ops) == op_count:
            return 0
        ops = {row.name for row in report.ops}
        kept = [row for row in ranked[:count] if row.op in ops]
        report.shapes = [*kept, *remainders.shape_rows(report.ops, kept)]
        return len(ranked) - len(kept)

    return Foldable("shapes", ranked, keep)


def _unlinked_nodes(report: Report) -> Foldable:
    nodes = [row for row in report.op_rest if row.name.endswith(UNLINKED_SUFFIX)]
    ranked = _ranked(nodes, lambda row: row.us)

    def keep(count: int) -> int:
        if count < len(ranked):
            folded = _split(nodes, ranked[:count])[1]
            kept = [*_split(report.op_rest, folded)[1], remainders.named(FOLDED_NODES, folded)]
            report.op_rest = sorted(kept, key=lambda row: -row.us)
        return len(ranked) - count

    return Foldable("nodes with no forward op", ranked, keep)


def _range_parents(rows: list[RangeRow]) -> list[int]:
    index = {(*row.within, row.name): position for position, row in enumerate(rows)}
    return [index.get(tuple(row.within), NONE) for row in rows]


def _tree(report: Report, table: str, parents: list[int], join: Callable[[Any, list[Any]], Any]) -> Foldable:
    """Fold a tree. A row's time includes its children's, so its folded children become one further child."""
    rows = getattr(report, table)
    depths = [len(row.within if table == "ranges" else row.path) for row in rows]
    costs_us = list(map(TABLES[table].cost_of, rows))
    # Rounding could rank a row above its parent, so each parent costs at least as much as its children.
    for at in sorted(range(len(rows)), key=lambda at: -depths[at]):
        if parents[at] != NONE:
            costs_us[parents[at]] = max(costs_us[parents[at]], costs_us[at])
    order = sorted(
        (at for at, row in enumerate(rows) if not is_remainder(row)), key=lambda at: (-costs_us[at], depths[at])
    )

    def keep(count: int) -> int:
        if count < len(order):
            kept, under = set(order[:count]), defaultdict[int, list[Any]](list)
            for at, parent in enumerate(parents):
                if at not in kept and (parent == NONE or parent in kept):
                    under[parent].append(rows[at])
            folded = (join(None if parent == NONE else rows[parent], children) for parent, children in under.items())
            setattr(report, table, [*(rows[at] for at in sorted(kept)), *folded])
        return len(order) - count

    return Foldable(table, [rows[at] for at in order], keep, frozenset(id(rows[at]) for at in parents if at != NONE))


def _flame(flame: Flame, tree: str) -> Foldable:
    nodes: list[FlameNode] = getattr(flame, tree)
    ranked = [node for node in nodes if node.kind != "folded"]

    def keep(count: int) -> int:
        if count < len(ranked):
            setattr(flame, tree, with_most_nodes(nodes, count))
        return len(ranked) - count

    parents = frozenset(id(nodes[node.parent]) for node in nodes if node.parent is not None)
    return Foldable("the flame graph", ranked, keep, parents)
