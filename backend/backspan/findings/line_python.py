"""Estimates the Python time of each line in an unprofiled step, beyond what it takes to call the line's ops."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.attribution.gap_lines import GapLines
from backspan.findings import device_waits
from backspan.findings.evidence import Evidence, cached
from backspan.findings.overhead import Floats, median
from backspan.findings.rules.recompilation import compilations
from backspan.model.columns import NONE, pick, rows_of
from backspan.model.recording import Kind
from backspan.model.report import FunctionRow, LineRow, PhaseLineRow, PythonCause, PythonKind

# `own` is the time that has no named cause: the line's own Python, or native code that it runs without a call.
Work = PythonKind | Literal["own"]
Row = LineRow | FunctionRow | PhaseLineRow
INTERPRETED: tuple[Work, ...] = ("own", "built_in", "tensor_values")
# Work of these kinds runs ops of its own, which go when it does.
_WITH_OPS = ("deepcopy", "printing", "saving")
# The Python that it takes at most to call an op through a module, and to enter a backward pass, optimizer or loader.
_OP_US, _ACTIVITY_US = 25, 200
# What recording adds to a Python call in a stock trace, and to an op in a detail step.
_FRAME_US, _RECORDING_US = 2, 3
# Traced Python is about this many times slower. It is assumed only where no step ran unprofiled.
_ASSUMED_SLOWDOWN = 20
_MOST_LINES = 200
_MOST_OF_A_LINE = 0.8


@dataclass
class Part:
    """One kind of work on one line."""

    site: int
    row: Row
    work: Work
    cause: PythonCause | None
    # Its time in each profiled step without the profiler's cost, and its mean as the tables show it.
    each_us: Floats
    table_us: float
    # The time of its own ops, as the tables show it. `each_us` includes them.
    ops_us: float = 0


def true_us(evidence: Evidence, each_us: Floats) -> float:
    """Return what the time of some parts adds to a typical unprofiled step."""
    if evidence.report.steps.traced and evidence.overhead.has_baseline:
        return min(median(each_us), evidence.step_us)
    if evidence.on_device:
        each_us = each_us * device_waits.true_idle_share(evidence)
    return evidence.overhead.typical_us(each_us)


@cached
def parts(evidence: Evidence) -> list[Part]:
    """Return the parts of the lines with the most Python. An ordinary line has none, or only small ones."""
    lines, time_us = _lines(evidence)
    if not len(lines):
        return []
    sites, report = evidence.labels.sites, evidence.report
    rows: list[LineRow | FunctionRow] = [*(report.lines if evidence.labels.sites_are_lines else report.functions)]
    row_at = {(row.file, row.line or 0): row for row in rows}
    ordinary_us = _ordinary_us(evidence)
    found: list[Part] = []
    for site in np.argsort(-np.bincount(lines.site, time_us))[:_MOST_LINES].tolist():
        row = row_at.get((sites[site].file, sites[site].line))
        if row and row.python_us and row.python_us >= report.steps.mean_us / 1000 and not _is_import(row):
            found += _parts_of(site, row, whole_us(evidence, [site]), ordinary_us[site])
    for part in found:
        row = row_at[sites[part.site].file, sites[part.site].line]
        is_all = not row.backward_us and part.table_us >= _MOST_OF_A_LINE * (row.python_us or 0)
        if part.work in _WITH_OPS and is_all and not evidence.on_device:
            part.each_us, part.ops_us = part.each_us + ops_us(evidence, [part.site]), row.forward_us
    return [*found, *_in_optimizers(evidence)]


def ops_us(evidence: Evidence, sites: list[int]) -> Floats:
    """Return the host time of these sites' ops in each step, without the profiler's cost."""
    pieces = np.isin(evidence.site_of, sites)
    return np.maximum(evidence.each_us(pieces) - evidence.overhead.within_us(rows_of(pieces)), 0)


def _in_optimizers(evidence: Evidence) -> Iterator[Part]:
    """An optimizer's lines hold its ops too, so only their calls outside torch count. Traced steps overstate those."""
    site_at = {(at.file, at.line): site for site, at in enumerate(evidence.labels.sites)}
    for row in evidence.report.phase_lines if not evidence.report.steps.traced else ():
        for cause in row.python_causes if row.name == "optimizer" else ():
            if cause.kind not in ("torch", "import", "tensor_values"):
                each_us = np.full(evidence.step_count, cause.us)
                yield Part(site_at[row.file or "", row.line or 0], row, cause.kind, cause, each_us, cause.us)


def _parts_of(site: int, row: LineRow | FunctionRow, each_us: Floats, ordinary_us: float) -> Iterator[Part]:
    row_us = row.python_us or 0
    named = [cause for cause in row.python_causes if cause.kind != "torch"]
    for cause in named:
        if cause.kind != "import":
            yield Part(site, row, cause.kind, cause, each_us * cause.us / row_us, cause.us)
    left_us = row_us - sum(cause.us for cause in named)
    in_torch = next((one for one in row.python_causes if one.kind == "torch" and one.us >= left_us / 2), None)
    beyond_us = np.maximum(each_us * left_us / row_us - ordinary_us, 0)
    if beyond_us.any():
        yield Part(site, row, "torch" if in_torch else "own", in_torch, beyond_us, left_us)


def _is_import(row: LineRow | FunctionRow) -> bool:
    return isinstance(row, LineRow) and (row.source or "").startswith(("import ", "from "))


def whole_us(evidence: Evidence, sites: list[int]) -> Floats:
    """Return all the Python time of these sites in each step, without what tracing added."""
    (lines, time_us), count = _lines(evidence), evidence.step_count
    here = np.isin(lines.site, sites)
    if NONE in lines.step[:1]:
        return np.full(count, time_us[here].sum() / count)
    return np.bincount(lines.step[here], time_us[here], count).astype(np.float64)


@cached
def _lines(evidence: Evidence) -> tuple[GapLines, Floats]:
    lines = evidence.attribution.gap_lines
    lines = lines.select((lines.rest == Rest.PYTHON) & (lines.site != NONE))
    return lines, _untraced_us(evidence, lines) if len(lines) else np.zeros(0)


def _untraced_us(evidence: Evidence, lines: GapLines) -> Floats:
    """Return the time of each of the rows, without what tracing added to it and without compilation."""
    gaps, count = evidence.attribution.gaps, evidence.step_count
    gaps = gaps.select(gaps.rest == Rest.PYTHON)
    step = np.maximum(lines.step, 0)
    slowed_us = (lines.slowed_ns / 1e3).astype(np.float64)
    steady_us = (lines.duration_ns / 1e3).astype(np.float64) - slowed_us
    compiling_us = np.bincount(gaps.step, compilations(evidence).covered_ns(gaps.start_ns, gaps.end_ns) / 1e3, count)
    lines_us = np.maximum(np.bincount(step, steady_us + slowed_us, count), 1e-3)
    kept = np.clip(1 - compiling_us / lines_us, 0, 1)[step]
    if not evidence.overhead.has_baseline:
        return np.asarray((steady_us + slowed_us / _ASSUMED_SLOWDOWN) * kept)
    if evidence.report.steps.traced:
        # The lines share what the unprofiled step has left after everything else, and the slowed ones come last.
        events, steps = evidence.events, evidence.recording.steps
        recorded = np.bincount(steps.containing(events.start_ns[events.kind == Kind.OP]) + 1, minlength=count + 1)[1:]
        gap_us = np.bincount(gaps.step, gaps.counted_ns(evidence.attribution.device_busy) / 1e3, count)
        others_us = (
            np.array(evidence.report.steps.each_us) - gap_us - recorded * _RECORDING_US * (not evidence.on_device)
        )
        left_us = np.clip(evidence.step_us - others_us, 0, evidence.step_us)
        for claim_us in (steady_us, slowed_us):
            claimed_us = np.maximum(np.bincount(step, claim_us, count), 1e-3)
            claim_us *= np.minimum(left_us / claimed_us, 1)[step]
            left_us = np.maximum(left_us - claimed_us, 0)
    return np.asarray((steady_us + slowed_us) * kept)


def _ordinary_us(evidence: Evidence) -> Floats:
    """Return, for each site, the Python time in a step that its ops and the profiler account for."""
    traced = evidence.detailed
    events, steps, marks = traced.events, traced.recording.steps, traced.labels.marks
    assert marks is not None
    activities, frames = traced.attribution.structure.activities, traced.recording.frames
    is_called = (events.kind == Kind.OP) & (traced.links.ops.parent == NONE) & (events.lane == steps.lane)
    starts_ns, phases = events.start_ns[is_called], (activities.data, activities.backward, activities.optimizer)
    for phase in phases:
        starts_ns = starts_ns[~phase.cover(starts_ns)]
    costs_us = [(starts_ns, _OP_US), *((phase.start_ns, _ACTIVITY_US) for phase in phases)]
    if frames is not None:
        costs_us.append((frames.start_ns[frames.lane == steps.lane], _FRAME_US))
    total_us = np.zeros(len(evidence.labels.sites) + 1)
    for time_ns, us in costs_us:
        site = pick(marks.site, marks.at(time_ns[steps.containing(time_ns) != NONE]))
        total_us += np.bincount(site + 1, minlength=len(total_us)) * us
    return total_us[1:] / len(steps)
