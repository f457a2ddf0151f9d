"""Builds the comparison of two runs from their reports and source files."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from backspan.analysis.limits.remainders import is_remainder
from backspan.comparison.differences import find_differences
from backspan.comparison.estimate import Noise
from backspan.comparison.folded import folded_bound_us
from backspan.comparison.gradients import compare_gradients
from backspan.comparison.line_identity import Place, pair_files, place_in_new
from backspan.comparison.memory import are_unlike, changes_by_kind, changes_by_line, comparable_pools
from backspan.comparison.rows import RowComparer
from backspan.comparison.schema import Comparison, LineChange, ModuleChange, NamedChange, OpChange, ShapeChange, Side
from backspan.comparison.verdict import are_paired, judge, step_us
from backspan.comparison.work import counted_in, same_work_elsewhere, work_changes
from backspan.errors import InputError
from backspan.model.report import KernelRow, Report, Timing

_TABLES = ("lines", "rest", "modules", "ops", "op_rest", "shapes", "kernels")
# The most source lines of each run that are diffed.
MOST_SOURCE_LINES = 200_000
_Row = TypeVar("_Row")


@dataclass
class ComparedRun:
    """One of the two runs that are compared."""

    name: str
    report: Report
    sources: dict[str, str] = field(default_factory=dict)


def build_comparison(base: ComparedRun, new: ComparedRun, noise: Noise | None = None) -> Comparison:
    """Compare NEW against BASE. `noise` is the run-to-run scatter of their series, where that is known."""
    ours, theirs = base.report, new.report
    if stepless := next((one for one in (base, new) if not one.report.steps.count), None):
        raise InputError(f"{stepless.name} has memory and no steps, so it cannot be compared. Open it by itself.")
    judgement, gradients = judge(ours, theirs, noise), compare_gradients(ours, theirs)
    sources = [_texts(one) for one in (base, new)]
    files = pair_files(*sources)
    places = place_in_new(files, *sources)
    # Where either run lacks a file's text, its lines are matched by number.
    bare = {
        pair.base: pair.new
        for pair in files
        if pair.new and not (sources[0].get(pair.base or "") and sources[1][pair.new])
    }
    places |= {(file, line): (bare[file], line) for file, line in _places(ours) if file in bare}
    warnings = find_differences(ours, theirs, places)
    is_same_text = any(base.sources.values()) and base.sources == new.sources
    if is_same_text and are_paired(ours, theirs) and ours.provenance.command == theirs.provenance.command:
        warnings.append("Both ran the same command, and all traced source files are the same in both.")

    lacking = _not_in_both(ours, theirs)
    emptied: dict[str, Any] = {name: [] for name in lacking}
    ours, theirs = (replace(report, **emptied) for report in (ours, theirs))
    comparer = RowComparer(ours, theirs, noise)
    lines, modules = _lines(comparer, places), _modules(comparer)
    ops = comparer.timed("ops", *([(row.name, row) for row in one.ops] for one in (ours, theirs)))
    shapes = comparer.timed(
        "shapes", *([((row.op, row.shape), row) for row in _without_remainders(one.shapes)] for one in (ours, theirs))
    )
    kernels = comparer.timed(
        "kernels",
        *([(row.name, _as_timing(row)) for row in _without_remainders(one.kernels)] for one in (ours, theirs)),
    )
    rest, op_rest = comparer.named("rest", "lines"), comparer.named("op_rest", "ops")
    sides = _side(base, judgement.is_unprofiled), _side(new, judgement.is_unprofiled)
    pools = comparable_pools(ours, theirs)
    alive = [pool.at_peak for pool in pools or () if pool.at_peak]
    return Comparison(
        verdict=judgement.verdict,
        ratio=judgement.ratio,
        interval=list(judgement.interval),
        basis="unprofiled" if judgement.is_unprofiled else "profiled",
        noise=judgement.source,
        method=judgement.method,
        advice=judgement.advice,
        base=sides[0],
        new=sides[1],
        gradients=gradients.verdict,
        gradients_reason=gradients.reason,
        differing_gradients=gradients.differing,
        peak_delta_bytes=pools[1].peak_bytes - pools[0].peak_bytes if pools else None,
        warnings=warnings + _unlisted(comparer),
        phases=_significant_first(comparer.named("phases")),
        lines=lines,
        rest=_significant_first(rest),
        modules=modules,
        ops=[OpChange(**fields, name=name) for name, fields in ops.items()],
        op_rest=_significant_first(op_rest),
        shapes=[ShapeChange(**fields, op=op, shape=shape) for (op, shape), fields in shapes.items()],
        kernels=[OpChange(**fields, name=name) for name, fields in kernels.items()],
        files=[] if "lines" in lacking else [pair for pair in files if pair.base not in bare and len(pair.lines) > 1],
        machine=judgement.machine,
        common_ratio=judgement.common_ratio,
        are_peaks_unlike=pools is not None and are_unlike(*pools),
        memory_kinds=changes_by_kind(*alive) if len(alive) == 2 else [],
        memory_lines=changes_by_line(alive[0], alive[1], places) if len(alive) == 2 else [],
    )


def _places(report: Report) -> list[Place]:
    """Return the lines that have time, costliest first, and then those that hold memory."""
    held = (row for pool in report.memory[:1] if pool.at_peak for row in pool.at_peak.lines or ())
    return [(row.file, row.line) for row in report.lines] + [(it.file, it.line) for it in held if it.file and it.line]


def _texts(run: ComparedRun) -> dict[str, str]:
    """Return the source of each file that has a row, costliest first. A file past the limit gets an empty text."""
    texts: dict[str, str] = {}
    room = MOST_SOURCE_LINES
    for file in dict.fromkeys(file for file, _ in _places(run.report)):
        text = run.sources.get(file, "")
        lines = text.count("\n")
        texts[file], room = (text, room - lines) if lines <= room else ("", room)
    return texts


def _without_remainders(rows: list[_Row]) -> list[_Row]:
    """Leave out the remainders, which stand for different rows in each run and so cannot be compared."""
    return [row for row in rows if not is_remainder(row)]


def _unlisted(comparer: RowComparer) -> list[str]:
    if not comparer.unlisted:
        return []
    counts = ", ".join(f"{count:,} of {table}" for table, (count, _, _) in comparer.unlisted.items())
    return [f"Rows that changed least, or that one run may have folded, are not listed: {counts}."]


def _not_in_both(base: Report, new: Report) -> list[str]:
    """Name the tables that only one run recorded. Comparing them would show every row as added or removed."""
    if base.clock != new.clock:
        return list(_TABLES)

    def module_names(report: Report) -> str | None:
        return "paths" if report.provenance.is_own_capture else "numbers" if report.modules else None

    recorded = {
        "lines": base.attribution == new.attribution == "line",
        "rest": base.attribution == new.attribution == "line",
        "modules": module_names(base) == module_names(new),
        "shapes": all(any(row.shape for row in report.shapes) for report in (base, new)),
    }
    return [name for name, in_both in recorded.items() if not in_both]


def _side(run: ComparedRun, is_unprofiled: bool) -> Side:
    report = run.report
    return Side(
        name=run.name,
        step_us=step_us(report, is_unprofiled),
        profiled_us=report.steps.mean_us,
        processes=len(report.steps.by_process) or 1,
        peak_bytes=report.memory[0].peak_bytes if report.memory else None,
        hardware=report.provenance.hardware,
        git_commit=report.provenance.git_commit,
        git_dirty=report.provenance.git_dirty,
        flaw=report.provenance.flaw,
        is_whole_peak=report.memory[0].includes_earlier if report.memory else None,
        is_timed=report.sampling is None or report.sampling.is_timed,
    )


def _significant_first(rows: list[NamedChange]) -> list[NamedChange]:
    return sorted(rows, key=lambda row: (not row.significant, -abs(row.delta_us)))


def _as_timing(row: KernelRow) -> Timing:
    """Convert a kernel's row, counting all its time that is not backward as forward."""
    forward_us = [us - backward_us for us, backward_us in zip(row.steps_us, row.backward_steps_us, strict=True)]
    return Timing(row.calls, row.us - row.backward_us, row.backward_us, forward_us, row.backward_steps_us)


def _lines(comparer: RowComparer, places: dict[Place, Place]) -> list[LineChange]:
    """Compare the lines. A key is `(True, place in NEW)`, or `(False, place in BASE)` for a line that is gone."""
    base = {
        (place in places, places.get(place, place)): row
        for row in comparer.base.lines
        for place in [(row.file, row.line)]
    }
    new = {(True, (row.file, row.line)): row for row in comparer.new.lines}
    for old_key, new_key in same_work_elsewhere(base, new):
        base[new_key] = base.pop(old_key)
    known = counted_in(comparer.base) & counted_in(comparer.new)
    # A line that a run may have folded is not known to have done nothing there.
    is_whole = all(folded_bound_us(report, "lines") is None for report in (comparer.base, comparer.new))
    both = base.keys() & new.keys()
    work = {key: work_changes(base.get(key), new.get(key), known) for key in (base | new if is_whole else both)}
    edited = {key for key, counts in work.items() if counts or key not in both or base[key].source != new[key].source}
    changes = []
    for key, fields in comparer.timed("lines", base.items(), new.items(), edited=edited).items():
        old = base.get(key)
        row = new.get(key) or base[key]
        changes.append(
            LineChange(
                **fields,
                file=row.file,
                line=row.line,
                function=row.function,
                source=row.source,
                base_file=old.file if old else None,
                base_line=old.line if old else None,
                work=work.get(key, []),
            )
        )
    return changes


def _modules(comparer: RowComparer) -> list[ModuleChange]:
    """Compare the modules. A model whose variable was renamed is matched by its class."""
    ours, theirs = (
        {row.root: row.type for row in one.modules if not row.path} for one in (comparer.base, comparer.new)
    )
    gone, added = (
        {root: kind for root, kind in one.items() if root not in other}
        for one, other in ((ours, theirs), (theirs, ours))
    )
    counts = Counter([*gone.values(), *added.values()])
    added_as = {kind: root for root, kind in added.items()}
    renamed = {old: added_as[kind] for old, kind in gone.items() if kind in added_as and counts[kind] == 2}
    base = {(renamed.get(row.root, row.root), row.path): row for row in _without_remainders(comparer.base.modules)}
    new = {(row.root, row.path): row for row in _without_remainders(comparer.new.modules)}
    return [
        ModuleChange(**fields, root=key[0], path=key[1], type=(new.get(key) or base[key]).type)
        for key, fields in comparer.timed("modules", base.items(), new.items()).items()
    ]
