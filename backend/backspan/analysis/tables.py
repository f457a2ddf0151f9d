"""Groups the charges by line, op, shape, module and range."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from backspan.analysis.attribution import Attribution
from backspan.analysis.charges import REST_NAMES, Rest
from backspan.analysis.memory import allocated_by_site
from backspan.analysis.ranges import Ranges
from backspan.analysis.schema import LineRow, ModuleRow, NamedTime, OpRow, RangeRow, ShapeRow, Tables, Timing
from backspan.analysis.sums import Sum, named_time, sum_by
from backspan.recording import NODE_WRAPPER_PREFIX, NONE, Ints, Mask, pick

_Row = TypeVar("_Row", bound=Timing)
_Key = TypeVar("_Key", bound=Hashable)


def build_tables(attribution: Attribution, sources: dict[str, str]) -> Tables:
    ledger, labels = attribution.ledger, attribution.labels
    charges, names = ledger.charges, attribution.structure.recording.names
    has_op = charges.op != NONE
    owner = pick(attribution.structure.links.owner, charges.op)
    site, module = pick(labels.site, charges.op), pick(labels.module, charges.op)
    op_name = pick(attribution.structure.recording.events.name, owner)

    texts = {file: text.split("\n") for file, text in sources.items()}
    allocated = allocated_by_site(attribution)
    lines = []
    for (index,), total in sum_by(ledger, site != NONE, [site], owner).items():
        at = labels.sites[index]
        text = texts.get(at.file, [])
        source = text[at.line - 1].strip() if 0 < at.line <= len(text) else None
        size = None if allocated is None else int(allocated[index])
        lines.append(LineRow(**total.timing(), **vars(at), source=source, allocated_bytes=size))

    ops = [
        OpRow(**total.timing(), name=names[name]) for (name,), total in sum_by(ledger, has_op, [op_name], owner).items()
    ]
    shapes = [
        ShapeRow(
            **total.timing(),
            file=labels.sites[index].file if index != NONE else None,
            line=labels.sites[index].line if index != NONE else None,
            op=names[name],
            shape=labels.shapes[shape] if shape != NONE else None,
        )
        for (index, name, shape), total in sum_by(
            ledger, has_op, [site, op_name, pick(labels.shape, owner)], owner
        ).items()
    ]
    range_rows, outside_ranges = _ranges(attribution)
    return Tables(
        lines=_costliest_first(lines),
        rest=_rest(attribution, site == NONE, "with no line"),
        modules=_modules(attribution, module, owner),
        module_rest=_rest(attribution, module == NONE, "outside modules"),
        ops=_costliest_first(ops),
        op_rest=_op_rest(attribution),
        shapes=_costliest_first(shapes),
        ranges=range_rows,
        range_rest=_rest(attribution, outside_ranges, "outside ranges"),
    )


def _costliest_first(rows: list[_Row]) -> list[_Row]:
    return sorted(rows, key=lambda row: -(row.forward_us + row.backward_us))


def _largest_first(rows: Iterable[NamedTime]) -> list[NamedTime]:
    return sorted((row for row in rows if row.us), key=lambda row: -row.us)


def _rest(attribution: Attribution, rows: Mask, unplaced: str) -> list[NamedTime]:
    """The named remainders among `rows`, and the ops there, which a table has no row for."""
    named = []
    for (rest,), total in sum_by(attribution.ledger, rows, [attribution.ledger.charges.rest]).items():
        if rest == NONE:
            named.append(named_time(f"Forward ops {unplaced}", total.steps_ns[0]))
            named.append(named_time(f"Backward ops {unplaced}", total.steps_ns[1]))
        else:
            named.append(named_time(REST_NAMES[Rest(rest)], total.steps_ns.sum(0)))
    return _largest_first(named)


def _op_rest(attribution: Attribution) -> list[NamedTime]:
    """As for other tables, but nodes whose forward op is unknown are listed by their own names."""
    charges, recording = attribution.ledger.charges, attribution.structure.recording
    unlinked = charges.rest == Rest.UNLINKED
    node_name = pick(recording.events.name, pick(attribution.structure.links.node, charges.pieces.event))
    nodes = (
        named_time(
            f"{recording.names[name].removeprefix(NODE_WRAPPER_PREFIX)} (no recorded forward op)", total.steps_ns.sum(0)
        )
        for (name,), total in sum_by(attribution.ledger, unlinked, [node_name]).items()
    )
    return _largest_first([*nodes, *_rest(attribution, (charges.rest != NONE) & ~unlinked, "")])


def _tree(own: dict[_Key, Sum], ancestors: Callable[[_Key], Iterable[_Key]]) -> dict[_Key, dict[str, Any]]:
    """The fields of a `TreeTiming` for each key and its ancestors."""
    totals: dict[_Key, Sum] = {}
    for key, total in own.items():
        for member in (*ancestors(key), key):
            so_far = totals.get(member, Sum(np.zeros_like(total.steps_ns)))
            totals[member] = Sum(so_far.steps_ns + total.steps_ns, so_far.calls + total.calls)
    rows = {}
    for key, total in totals.items():
        forward_us, backward_us = own[key].means_us if key in own else (0.0, 0.0)
        rows[key] = {**total.timing(), "self_forward_us": forward_us, "self_backward_us": backward_us}
    return rows


def _modules(attribution: Attribution, module: Ints, owner: Ints) -> list[ModuleRow]:
    """In the order of `named_modules()`. A row's calls are the ops that ran in it."""
    modules = attribution.labels.modules
    index = {(name.root, name.path): position for position, name in enumerate(modules)}

    def ancestors(position: int) -> list[int]:
        root, parts = modules[position].root, modules[position].path.split(".") if modules[position].path else []
        keys = ((root, ".".join(parts[:length])) for length in range(len(parts)))
        return [index[key] for key in keys if key in index]

    own = {
        position: total for (position,), total in sum_by(attribution.ledger, module != NONE, [module], owner).items()
    }
    return [
        ModuleRow(**fields, **vars(modules[position])) for position, fields in sorted(_tree(own, ancestors).items())
    ]


def _ranges(attribution: Attribution) -> tuple[list[RangeRow], Mask]:
    """A node goes to the range of its forward op. All other time goes to the range in which it passed."""
    recording, charges = attribution.structure.recording, attribution.ledger.charges
    events, pieces, steps = recording.events, charges.pieces, recording.steps
    ranges = Ranges(recording)
    lane = pick(events.lane, pieces.event, steps.lane)
    path = ranges.path_at(lane, pieces.time_ns)
    node = pick(attribution.structure.links.node, pieces.event)
    origin = pick(attribution.structure.links.origin, node)
    made_in = ranges.path_at(pick(events.lane, origin), pick(events.start_ns, origin))
    opened_in_node = pick(events.start_ns, ranges.on_lane(lane, pieces.time_ns)) > pick(events.start_ns, node)
    path = np.where((made_in != NONE) & ~opened_in_node, made_in, path)
    # A device sits idle, or runs work of unknown origin, whatever range the host happens to be in.
    path[pieces.rest != NONE] = NONE

    own = {ranges.paths[index]: total for (index,), total in sum_by(attribution.ledger, path != NONE, [path]).items()}
    rows = _tree(own, lambda names: (names[:length] for length in range(1, len(names))))
    entered = ranges.path[(ranges.path != NONE) & (steps.containing(events.start_ns) != NONE)]
    calls = dict(
        zip(ranges.paths, (np.bincount(entered, minlength=len(ranges.paths)) / len(steps)).tolist(), strict=True)
    )
    return [
        RangeRow(**{**rows[names], "calls": round(calls[names], 3)}, name=names[-1], within=list(names[:-1]))
        for names in ranges.paths
        if names in rows
    ], path == NONE
