"""Groups the charges by line, function, op, shape, module and range."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.analysis.attribution.redispatch import last_dispatch
from backspan.analysis.attribution.roles import roles_by_op_name
from backspan.analysis.limits.remainders import UNLINKED_SUFFIX
from backspan.analysis.sections.line_contexts import calling_sites, submodule_rows
from backspan.analysis.sections.line_nodes import nodes_by_site
from backspan.analysis.sections.memory_by_line import allocated_by_site, saved_by_site
from backspan.analysis.sections.phase_lines import phase_lines
from backspan.analysis.sections.python_causes import PythonCauses
from backspan.analysis.sections.python_times import GapSums, add_python, listed_modules, listed_sites, no_ops
from backspan.analysis.sections.source_lines import SourceLines
from backspan.analysis.sections.stack_causes import causes_in_stacks
from backspan.analysis.sums import MOST_CELLS, Sum, sum_by
from backspan.model.columns import NONE, Ints, Mask, pick
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.model.locations import ModuleName
from backspan.model.report import FunctionRow, LineRow, ModuleRow, NamedTime, OpRow, RangeRow, ShapeRow, Tables, Timing

_Row = TypeVar("_Row", bound=Timing)


@dataclass(frozen=True)
class RowFormat:
    """What differs between the tables of a trace and the tables of a sampled profile."""

    # Takes the pieces to count, their key columns and their calls. Returns the fields of a `Timing` for each key.
    timings: Callable[[Mask, list[Ints], Ints], dict[tuple[int, ...], dict[str, Any]]]
    rest_names: dict[Rest, str]


def traced_rows(attribution: Attribution) -> RowFormat:
    def timings(rows: Mask, keys: list[Ints], calls: Ints) -> dict[tuple[int, ...], dict[str, Any]]:
        return {key: total.timing() for key, total in sum_by(attribution.ledger, rows, keys, calls).items()}

    return RowFormat(timings, REST_NAMES)


def build_tables(attribution: Attribution, row_format: RowFormat, sources: dict[str, str]) -> Tables:
    ledger, labels, recording = attribution.ledger, attribution.labels, attribution.structure.recording
    charges, names = ledger.charges, recording.names
    has_op = charges.op != NONE
    owner = pick(attribution.structure.links.owner, charges.op)
    site, module = pick(labels.line, charges.labelled), pick(labels.module, charges.op)
    op_name = pick(recording.events.name, owner)
    # The levels of one call count once, with the shapes that it really ran on.
    owner = pick(last_dispatch(attribution.structure), owner)

    roles = roles_by_op_name(recording, attribution.structure.links, attribution.structure.roles)
    ops = [
        OpRow(**timing, name=names[name], role=roles.get(name))
        for (name,), timing in row_format.timings(has_op, [op_name], owner).items()
    ]
    shapes = [
        ShapeRow(
            **timing,
            file=labels.sites[index].file if index != NONE else None,
            line=labels.sites[index].line if index != NONE else None,
            op=names[name],
            shape=labels.shapes[shape].text if shape != NONE else None,
        )
        for (index, name, shape), timing in row_format.timings(
            has_op, [site, op_name, pick(labels.shape, owner)], owner
        ).items()
    ]
    range_rows, outside_ranges = _ranges(attribution)
    functions, outside_functions = _functions(attribution, row_format, owner)
    texts, parents = SourceLines(sources), module_parents(labels.modules)
    return Tables(
        lines=_costliest_first(_lines(attribution, row_format, site, owner, texts)),
        rest=_rest(attribution, row_format, site == NONE, "with no line"),
        modules=_modules(attribution, parents, module, owner),
        module_rest=_rest(attribution, row_format, module == NONE, "outside modules"),
        ops=_costliest_first(ops),
        op_rest=_op_rest(attribution, row_format),
        shapes=_costliest_first(shapes),
        ranges=range_rows,
        range_rest=_rest(attribution, row_format, outside_ranges, "outside ranges"),
        functions=_costliest_first(functions),
        function_rest=_rest(attribution, row_format, outside_functions, "with no function"),
        submodules=submodule_rows(attribution, parents, site, module, owner),
        phase_lines=phase_lines(attribution, texts),
    )


def _lines(
    attribution: Attribution, row_format: RowFormat, site: Ints, owner: Ints, sources: SourceLines
) -> list[LineRow]:
    sites, causes, callers = (
        attribution.labels.sites,
        PythonCauses(attribution, Rest.PYTHON),
        calling_sites(attribution),
    )
    allocated, saved, nodes = allocated_by_site(attribution), saved_by_site(attribution), nodes_by_site(attribution)
    lines, timings = [], row_format.timings(site != NONE, [site], owner)
    if attribution.labels.sites_are_lines:
        add_python(attribution, timings, [listed_sites(attribution)])
    for (index,), timing in timings.items():
        lines.append(
            LineRow(
                **timing,
                **vars(sites[index]),
                source=sources.text_of(sites[index]),
                python_causes=causes.of(index, timing.get("python_us")),
                called_from=sites[callers[index]] if callers[index] != NONE else None,
                node_calls=None if nodes is None else nodes[index],
                allocated_bytes=None if allocated is None else int(allocated[index]),
                saved_bytes=None if saved is None or saved[index] == NONE else int(saved[index]),
            )
        )
    return lines


def _functions(attribution: Attribution, row_format: RowFormat, owner: Ints) -> tuple[list[FunctionRow], Mask]:
    labels = attribution.labels
    keys = [(at.file, None if labels.sites_are_lines else at.line or None, at.function) for at in labels.sites]
    listed = list(dict.fromkeys(keys))
    position = {key: index for index, key in enumerate(listed)}
    by_site = np.array([position[key] for key in keys], np.int32)
    function = pick(by_site, pick(labels.site, attribution.ledger.charges.labelled))
    timings = row_format.timings(function != NONE, [function], owner)
    add_python(attribution, timings, [pick(by_site, listed_sites(attribution))])
    for site, index in enumerate([] if labels.sites_are_lines else by_site.tolist()):
        if timing := timings.get((index,)):
            timing["python_causes"] = causes_in_stacks(attribution, site, timing.get("python_us"))
    return [
        FunctionRow(**timing, file=listed[index][0], line=listed[index][1], function=listed[index][2])
        for (index,), timing in timings.items()
    ], function == NONE


def _costliest_first(rows: list[_Row]) -> list[_Row]:
    return sorted(rows, key=lambda row: -row.total_us)


def _largest_first(rows: Iterable[NamedTime]) -> list[NamedTime]:
    return sorted((row for row in rows if row.us), key=lambda row: -row.us)


def _rest(attribution: Attribution, row_format: RowFormat, rows: Mask, unplaced: str) -> list[NamedTime]:
    """Return a table's remainders: the named ones among `rows`, and the ops that the table has no row for."""
    named = []
    for (rest,), total in sum_by(attribution.ledger, rows, [attribution.ledger.charges.rest]).items():
        if rest == NONE:
            named.append(total.named(f"Forward ops {unplaced}", slice(0, 1)))
            named.append(total.named(f"Backward ops {unplaced}", slice(1, 2)))
        else:
            named.append(total.named(row_format.rest_names[Rest(rest)]))
    return _largest_first(named)


def _op_rest(attribution: Attribution, row_format: RowFormat) -> list[NamedTime]:
    """Return the op table's remainders. Nodes whose forward op is unknown are listed by their own names."""
    charges, recording = attribution.ledger.charges, attribution.structure.recording
    node_name = pick(recording.events.name, pick(attribution.structure.links.node, charges.pieces.event))
    unlinked = (charges.rest == Rest.UNLINKED) & (node_name != NONE)
    nodes = (
        total.named(recording.names[name].removeprefix(NODE_WRAPPER_PREFIX) + UNLINKED_SUFFIX)
        for (name,), total in sum_by(attribution.ledger, unlinked, [node_name]).items()
    )
    return _largest_first([*nodes, *_rest(attribution, row_format, (charges.rest != NONE) & ~unlinked, "")])


def _tree(
    own: dict[int, Sum], python: GapSums | None, parents: list[int], depths: list[int]
) -> dict[int, dict[str, Any]]:
    """Return the fields of a `TreeTiming` for each row that has time itself or in a descendant."""
    own_python = {row: steps_ns for (row,), steps_ns in python.steps_ns.items()} if python else {}
    totals, python_totals = (_with_descendants(own, parents, depths), _with_descendants(own_python, parents, depths))
    if python and len(totals) * python.steps > MOST_CELLS:
        python.steps = 0
    rows = {}
    for row in sorted(totals.keys() | python_totals.keys()):
        forward_us, backward_us = own[row].means_us if row in own else (0.0, 0.0)
        timing = totals[row].timing() if row in totals else no_ops(python.steps if python else 0)
        rows[row] = {**timing, "self_forward_us": forward_us, "self_backward_us": backward_us}
        if python:
            rows[row] |= python.fields(python_totals.get(row))
            rows[row]["self_python_us"] = python.fields(own_python.get(row))["python_us"]
    return rows


def _with_descendants(own: dict[int, Any], parents: list[int], depths: list[int]) -> dict[int, Any]:
    totals = dict(own)
    for row in sorted(range(len(parents)), key=lambda row: -depths[row]):
        if row in totals and (parent := parents[row]) != NONE:
            totals[parent] = totals[parent] + totals[row] if parent in totals else totals[row]
    return totals


def module_parents(modules: Sequence[ModuleName | ModuleRow]) -> list[int]:
    """Return the index of each module's nearest ancestor in the list, or -1."""
    index = {(name.root, name.path): position for position, name in enumerate(modules)}

    def parent(root: str, path: str) -> int:
        while path:
            if (root, path := path.rpartition(".")[0]) in index:
                return index[root, path]
        return NONE

    return [parent(name.root, name.path) for name in modules]


def _modules(attribution: Attribution, parents: list[int], module: Ints, owner: Ints) -> list[ModuleRow]:
    """Return the rows in the order of `named_modules()`. A row's calls are the ops that ran in the module."""
    modules = attribution.labels.modules
    own = {row: total for (row,), total in sum_by(attribution.ledger, module != NONE, [module], owner).items()}
    python = GapSums.of_lines(attribution, [listed_modules(attribution)]) if attribution.has_gap_lines else None
    rows = _tree(own, python, parents, [len(name.path) for name in modules])
    return [ModuleRow(**fields, **vars(modules[row])) for row, fields in rows.items()]


def _ranges(attribution: Attribution) -> tuple[list[RangeRow], Mask]:
    """Return the rows of ranges, and which pieces are outside all ranges.

    A node is charged to the range of its forward op. All other time is charged to the range that was open then.
    """
    recording, charges = attribution.structure.recording, attribution.ledger.charges
    events, pieces, steps = recording.events, charges.pieces, recording.steps
    ranges = attribution.ranges
    if not ranges.paths:
        return [], np.ones(len(pieces), np.bool_)
    path = attribution.piece_ranges.copy()
    # A device's idle time and its work of unknown origin have nothing to do with the range that the host is in.
    path[(pieces.rest != NONE) & (attribution.clock == "device")] = NONE

    own = {row: total for (row,), total in sum_by(attribution.ledger, path != NONE, [path]).items()}
    python, depths = GapSums.of_ranges(attribution, ranges), [len(names) for names in ranges.paths]
    rows = _tree(own, python, ranges.parents, depths)
    if attribution.clock == "host":
        for fields in rows.values():
            fields |= {"included_python_us": fields.pop("python_us"), "python_steps_us": [], "self_python_us": None}
    entered = np.flatnonzero(ranges.path != NONE)
    entered = ranges.path[entered[steps.containing(events.start_ns[entered]) != NONE]]
    calls = (np.bincount(entered, minlength=len(ranges.paths)) / len(steps)).tolist()
    return [
        RangeRow(
            **{**fields, "calls": round(calls[row], 3)}, name=ranges.paths[row][-1], within=list(ranges.paths[row][:-1])
        )
        for row, fields in rows.items()
    ], path == NONE
