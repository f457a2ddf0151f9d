"""Adds the account and the bounds to the report's rows."""

import math
from collections.abc import Hashable, Iterable, Iterator
from enum import IntEnum

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.bounds.account import account_by, as_account, step_account
from backspan.analysis.bounds.calls import Floats, find_calls
from backspan.analysis.bounds.formulas.table import MATRIX_FAMILIES
from backspan.analysis.bounds.line_traffic import find_traffic
from backspan.analysis.bounds.peaks import missing_peaks
from backspan.analysis.bounds.roofline import find_roofline
from backspan.analysis.bounds.timed import time_calls
from backspan.analysis.sections.coverage import lacks_its_device
from backspan.analysis.sections.timings import module_parents
from backspan.analysis.sums import group_by, ns_to_us
from backspan.model.bounds import Bound, PassBound, Roof
from backspan.model.columns import NONE, Ints, distinct, pick, rows_of
from backspan.model.locations import Site
from backspan.model.notices import notices
from backspan.model.report import Report, Timing

# The time between ops in which Python itself does nothing.
_WAITS = ("sleep", "waiting", "files")


class _Sum(IntEnum):
    """What is added up over a row's modelled calls."""

    TIME_NS = 0
    TINY_NS = 1
    FLOPS = 2
    BYTES = 3
    COMPUTE_NS = 4
    LEAST_NS = 5
    # The part of the least time that comes from calls under the compute roof.
    COMPUTE_BOUND_NS = 6


def add_bounds(report: Report, attribution: Attribution) -> None:
    """Without its device's work, a recording's times are those of launches, and nothing is added."""
    if lacks_its_device(attribution):
        return
    report.account = step_account(attribution)
    _add_line_accounts(report, attribution)
    if time_calls(attribution).is_modelled.any():
        report.roofline = find_roofline(attribution, report.steps)
        report.notices += notices("unknown_peaks", _missing_peaks(attribution))
        calls = _ModelledCalls(attribution)
        _add_to_lines(report, attribution, calls)
        _add_to_ops(report, attribution, calls)
        _add_to_modules(report, attribution, calls)


def _missing_peaks(attribution: Attribution) -> list[str]:
    timed = time_calls(attribution)
    used = distinct(timed.dtype[find_calls(attribution).of_family(*MATRIX_FAMILIES) & (timed.dtype != NONE)])
    return missing_peaks(attribution, timed.peaks, [timed.dtypes[at] for at in used])


def _add_line_accounts(report: Report, attribution: Attribution) -> None:
    labels = attribution.labels
    parts_ns = account_by(attribution, pick(labels.line, attribution.ledger.charges.labelled), len(labels.sites))
    index = {site: at for at, site in enumerate(labels.sites)}
    for row in report.lines:
        row.account = as_account(parts_ns[index[Site(row.file, row.line, row.function)]])
        row.account.python_us += row.python_us or 0
        waits_us = sum(cause.us for cause in row.python_causes if cause.kind in _WAITS)
        for account in filter(None, (row.account, report.account)):
            moved_us = min(waits_us, account.python_us)
            account.python_us = round(account.python_us - moved_us, 4)
            account.waiting_us = round(account.waiting_us + moved_us, 4)


class _ModelledCalls:
    """The calls that have a model and are charged to a forward op."""

    def __init__(self, attribution: Attribution) -> None:
        timed, charges = time_calls(attribution), attribution.ledger.charges
        self.rows = rows = rows_of(timed.is_modelled & (pick(charges.op, timed.piece) != NONE))
        piece, self._steps = timed.piece[rows], len(attribution.ledger.steps)
        self.op, self.is_backward = charges.op[piece], charges.is_backward[piece]
        self.site = pick(attribution.labels.line, charges.labelled[piece])
        self._timed = timed

    def _columns(self) -> Iterator[Floats]:
        """Yield the columns of `_Sum` one at a time, since together they would set the peak of a large trace."""
        timed, rows = self._timed, self.rows
        yield timed.time_ns[rows]
        yield timed.time_ns[rows] * timed.is_tiny[rows]
        yield timed.flops[rows]
        yield timed.read_bytes[rows] + timed.written_bytes[rows]
        yield timed.compute_ns[rows]
        yield (least_ns := timed.least_ns[rows])
        yield least_ns * (timed.compute_ns[rows] == least_ns)

    def sums(self, key: Ints, count: int) -> Floats:
        """Return sums per step, indexed by key, pass and `_Sum`. Calls whose key is -1 are left out."""
        cell = (key.astype(np.int64) + 1) * 2 + self.is_backward
        sums = np.stack([np.bincount(cell, column, 2 * count + 2) for column in self._columns()], 1)
        return sums.reshape(count + 1, 2, len(_Sum))[1:] / self._steps


def _add_to_lines(report: Report, attribution: Attribution, calls: _ModelledCalls) -> None:
    """A line need move only what enters and leaves it, and can compute while it does."""
    sites, timed = attribution.labels.sites, time_calls(attribution)
    sums = calls.sums(calls.site, len(sites))
    is_forward = ~calls.is_backward & (calls.site != NONE)
    rows = calls.rows[is_forward]
    traffic = find_traffic(
        calls.site[is_forward], find_calls(attribution).step[rows], timed.cost[rows], timed.costs, len(sites)
    )
    entering, leaving, temporary = (column / len(attribution.ledger.steps) for column in traffic)
    sums[:, 0, _Sum.BYTES] = entering + leaving
    # The backward pass reads the inputs and the results' gradients, and writes the inputs' gradients.
    needed = np.where(entering + leaving > 0, 2 * entering + leaving, np.inf)
    sums[:, 1, _Sum.BYTES] = np.minimum(sums[:, 1, _Sum.BYTES], needed)
    memory_ns = 1e9 * sums[..., _Sum.BYTES] / (timed.peaks.bytes_per_s if timed.peaks else np.nan)
    sums[..., _Sum.LEAST_NS] = least_ns = np.maximum(sums[..., _Sum.COMPUTE_NS], memory_ns)
    sums[..., _Sum.COMPUTE_BOUND_NS] = least_ns * (least_ns > memory_ns)
    index = {site: at for at, site in enumerate(sites)}
    for row in report.lines:
        at = index[Site(row.file, row.line, row.function)]
        _set_bound(row, sums[at])
        if row.bound:
            row.bound.temporary_bytes = round(float(temporary[at]))


def _add_to_ops(report: Report, attribution: Attribution, calls: _ModelledCalls) -> None:
    labels, recording = attribution.labels, attribution.structure.recording
    owner = attribution.structure.links.owner[calls.op]
    name = pick(recording.events.name, owner)
    ops = zip(recording.names, calls.sums(name, len(recording.names)), strict=True)
    _set_bounds(((row.name, row) for row in report.ops), ops)
    group, keys = group_by([calls.site, name, pick(labels.shape, owner)])
    places = [(site.file, site.line) for site in labels.sites]
    shapes = (
        (
            *(places[site] if site != NONE else (None, None)),
            recording.names[op],
            labels.shapes[shape].text if shape != NONE else None,
        )
        for site, op, shape in keys
    )
    rows = (((row.file, row.line, row.op, row.shape), row) for row in report.shapes)
    _set_bounds(rows, zip(shapes, calls.sums(group, len(keys)), strict=True))


def _add_to_modules(report: Report, attribution: Attribution, calls: _ModelledCalls) -> None:
    modules = attribution.labels.modules
    sums, parents = calls.sums(attribution.labels.module[calls.op], len(modules)), module_parents(modules)
    for at in sorted(range(len(modules)), key=lambda at: -len(modules[at].path)):
        if parents[at] != NONE:
            sums[parents[at]] += sums[at]
    rows = (((row.root, row.path), row) for row in report.modules)
    _set_bounds(rows, zip(((one.root, one.path) for one in modules), sums, strict=True))


def _set_bounds(rows: Iterable[tuple[Hashable, Timing]], sums: Iterable[tuple[Hashable, Floats]]) -> None:
    """Rows that share a key, as two shapes do whose texts are cut short, get no bound."""
    found: dict[Hashable, Timing | None] = {}
    for key, row in rows:
        found[key] = None if key in found else row
    for key, one in sums:
        if wanted := found.get(key):
            _set_bound(wanted, one)


def _set_bound(row: Timing, sums: Floats) -> None:
    forward, backward = sums.tolist()
    total = [first + second for first, second in zip(forward, backward, strict=True)]
    time_ns, least_ns = total[_Sum.TIME_NS], total[_Sum.LEAST_NS]
    if time_ns:
        row.least_us = _known_us(least_ns)
        row.bound = Bound(
            _pass(forward), _pass(backward), ns_to_us(time_ns), _known_us(time_ns - least_ns), _roof(total)
        )


def _pass(sums: list[float]) -> PassBound:
    return PassBound(round(sums[_Sum.FLOPS], 1), round(sums[_Sum.BYTES], 1), _known_us(sums[_Sum.LEAST_NS]))


def _known_us(time_ns: float) -> float | None:
    return None if math.isnan(time_ns) else ns_to_us(time_ns)


def _roof(total: list[float]) -> Roof | None:
    time_ns, least_ns = total[_Sum.TIME_NS], total[_Sum.LEAST_NS]
    if 2 * total[_Sum.TINY_NS] > time_ns:
        return "latency"
    if math.isnan(least_ns):
        return None
    if 2 * total[_Sum.COMPUTE_BOUND_NS] > least_ns:
        return "compute"
    return "cache" if time_ns < least_ns else "memory"
