"""Builds the remainder that stands for a table's folded rows, so that the table still adds up."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from backspan.model.memory import KINDS, Held
from backspan.model.report import (
    FlopCount,
    FlopRow,
    KernelRow,
    ModuleRow,
    NamedTime,
    RangeRow,
    ShapeRow,
    Timing,
)
from backspan.model.tables import STEP_LIST_SUFFIX, is_mean

# A remainder's name holds no count of rows, so that it is the same in two runs.
FOLDED = "Smaller items"
FOLDED_FORWARD, FOLDED_BACKWARD = f"{FOLDED}, forward", f"{FOLDED}, backward"
UNLINKED_SUFFIX = " (no recorded forward op)"
FOLDED_NODES = FOLDED + UNLINKED_SUFFIX
_SAMPLED_PARTS = ("dispatch_us", "gc_us", "compile_us")


def is_remainder(row: object) -> bool:
    """Tell whether a row stands for others that were folded."""
    if isinstance(row, ModuleRow):
        return (row.path.rpartition(".")[2] or row.root) == FOLDED
    name = row.op if isinstance(row, ShapeRow | FlopRow) else getattr(row, "name", None)
    return name in (FOLDED, FOLDED_FORWARD, FOLDED_BACKWARD, FOLDED_NODES)


def with_rest(rest: list[NamedTime], folded: Sequence[Timing]) -> list[NamedTime]:
    """Return a table's remainders with the forward and backward time of the folded rows added."""
    total = _timing(folded)
    added = [
        NamedTime(FOLDED_FORWARD, total["forward_us"], total["forward_steps_us"]),
        NamedTime(FOLDED_BACKWARD, total["backward_us"], total["backward_steps_us"]),
    ]
    names = [row.name for row in added]
    joined = (named(name, [row for row in (*rest, *added) if row.name == name]) for name in names)
    kept = [*(row for row in rest if row.name not in names), *(row for row in joined if row.us)]
    return sorted(kept, key=lambda row: -row.us)


def named(name: str, rows: Sequence[NamedTime]) -> NamedTime:
    return NamedTime(name, **_sums(rows, "us"), steps_us=_each_step(row.steps_us for row in rows))


def shape_rows(ops: Sequence[Timing], shapes: Sequence[ShapeRow]) -> list[ShapeRow]:
    """Return one row for the part of the ops' time that these shapes do not cover, or none if they cover it all."""
    whole, part = _timing(ops), _timing(shapes)
    left = {name: _less(whole[name], part[name]) if shapes else whole[name] for name in whole}
    row = ShapeRow(**left, file=None, line=None, op=FOLDED, shape=None)
    return [row] if row.forward_us or row.backward_us or row.calls else []


def _less(whole: Any, part: Any) -> Any:
    if isinstance(whole, list):
        return np.subtract(whole, part).round(3).tolist() if whole and part else []
    return None if whole is None or part is None else max(round(whole - part, 4), 0.0)


def kernel_row(rows: Sequence[KernelRow]) -> KernelRow:
    kinds = {row.kind for row in rows}
    return KernelRow(
        name=FOLDED,
        kind=kinds.pop() if len(kinds) == 1 else "mixed",
        role=None,
        op=FOLDED,
        **_sums(rows, "calls", "us", "forward_us", "backward_us"),
        steps_us=_each_step(row.steps_us for row in rows),
        backward_steps_us=_each_step(row.backward_steps_us for row in rows),
    )


def summed_row(rows: Sequence[Any]) -> Any:
    """Add up rows of any one type. Required numbers are summed, required texts become `FOLDED`, and the rest None."""
    values: dict[str, Any] = {}
    for field in fields(rows[0]):
        if field.name.endswith(STEP_LIST_SUFFIX):
            values[field.name] = _each_step(getattr(row, field.name) for row in rows)
        elif isinstance(getattr(rows[0], field.name), list):
            values[field.name] = []
        elif is_mean(field.name) or field.type in (int, float):
            values |= _sums(rows, field.name)
        else:
            values[field.name] = FOLDED if field.type is str else None
    return type(rows[0])(**values)


def held_row(rows: Sequence[Held]) -> Held:
    kinds = {kind: size for kind in KINDS if (size := sum(row.kinds.get(kind, 0) for row in rows))}
    return Held(FOLDED, None, None, is_rest=True, **_sums(rows, "bytes", "backward_bytes", "blocks"), kinds=kinds)


def flop_row(rows: Sequence[FlopRow]) -> FlopRow:
    forward, backward = _work([row.forward for row in rows]), _work([row.backward for row in rows])
    return FlopRow(FOLDED, "mixed", None, None, None, None, None, forward, backward)


def _work(parts: list[FlopCount]) -> FlopCount:
    """Add up FLOP counts. The sum has no rate, because a rate over unlike ops would mean nothing."""
    called = [part for part in parts if part.calls]
    flops = [part.flops for part in called if part.flops is not None]
    return FlopCount(
        **_sums(called, "calls", "uncounted_calls", "us"),
        flops=sum(flops) if flops or not called else None,
        flops_per_s=None,
    )


def module_row(parent: ModuleRow | None, children: Sequence[ModuleRow]) -> ModuleRow:
    root, path = (parent.root, f"{parent.path}.{FOLDED}".removeprefix(".")) if parent else (FOLDED, "")
    return ModuleRow(**_leaf(children), root=root, path=path, type="")


def range_row(parent: RangeRow | None, children: Sequence[RangeRow]) -> RangeRow:
    within = [*parent.within, parent.name] if parent else []
    return RangeRow(**_leaf(children), **_sums(children, "included_python_us"), name=FOLDED, within=within)


def _leaf(children: Sequence[Timing]) -> dict[str, Any]:
    """Add up a tree's rows. The time of all their descendants becomes the remainder's self time."""
    total = _timing(children)
    return {
        **total,
        "self_forward_us": total["forward_us"],
        "self_backward_us": total["backward_us"],
        "self_python_us": total["python_us"],
    }


def _timing(rows: Sequence[Timing]) -> dict[str, Any]:
    return {
        **_sums(rows, "calls", "forward_us", "backward_us", "python_us", *_SAMPLED_PARTS),
        "forward_steps_us": _each_step(row.forward_steps_us for row in rows),
        "backward_steps_us": _each_step(row.backward_steps_us for row in rows),
        "python_steps_us": _each_step(row.python_steps_us for row in rows),
    }


def _sums(rows: Sequence[object], *names: str) -> dict[str, Any]:
    """Add up the named fields. A sum is unknown if any of its terms is unknown."""
    columns = {name: [getattr(row, name) for row in rows] for name in names}
    return {name: None if None in column else round(sum(column), 4) for name, column in columns.items()}


def _each_step(lists: Iterable[list[float]]) -> list[float]:
    """Add up lists of steps. The sum is empty if any row has lost its list."""
    held = list(lists)
    total_us: list[float] = np.sum(held, 0).round(3).tolist() if held and all(held) else []
    return total_us
