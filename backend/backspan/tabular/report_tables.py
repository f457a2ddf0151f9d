"""The tables that come from a run's reports, with the rows of all ranks together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import pyarrow as pa

from backspan.model.locations import ModuleName
from backspan.model.notices import Notice
from backspan.model.report import TABLES, Finding, Report
from backspan.tabular.events import SAMPLED
from backspan.tabular.rows import table_of


@dataclass
class _SummaryRow:
    clock: str
    attribution: str
    steps: int
    step_us: float | None
    unprofiled_step_us: float | None
    verdict: str | None
    hardware: str | None


@dataclass
class _StepRow:
    repeat: int
    step: int
    us: float


def _summary(report: Report) -> list[_SummaryRow]:
    steps, verdict = report.steps, report.diagnosis.verdict if report.diagnosis else None
    times_us = steps.mean_us if steps.count else None, steps.unprofiled_median_us
    return [_SummaryRow(report.clock, report.attribution, steps.count, *times_us, verdict, report.provenance.hardware)]


def _steps(report: Report) -> list[_StepRow]:
    counts = report.steps.by_process or [report.steps.count]
    places = [(process, step) for process, count in enumerate(counts) for step in range(count)]
    return [_StepRow(*place, us) for place, us in zip(places, report.steps.each_us, strict=True)]


def warnings_of(report: Report) -> list[Notice]:
    """Return the report's warnings, and what else its events lack."""
    return report.notices + [SAMPLED] * bool(report.sampling)


# The tables that the report does not declare: the type of their rows, and the rows of one rank.
_DERIVED: dict[str, tuple[type, Callable[[Report], Sequence[Any]]]] = {
    "summary": (_SummaryRow, _summary),
    "steps": (_StepRow, _steps),
    "findings": (Finding, lambda report: report.findings),
    "warnings": (Notice, warnings_of),
}
REPORT_TABLES = (*_DERIVED, *TABLES)


def report_table(name: str, reports: Sequence[Report]) -> pa.Table:
    """With no reports the table is empty, and has all its columns."""
    if name in _DERIVED:
        row_type, rows_of = _DERIVED[name]
        return _of_all_ranks(reports, list(map(rows_of, reports)), row_type, ())
    declared = TABLES[name]
    first = (*declared.key, *declared.csv_columns)
    if declared.is_shared_by_ranks:
        return table_of(getattr(reports[0], name) if reports else [], declared.row_type, first)
    return _of_all_ranks(reports, [getattr(report, name) for report in reports], declared.row_type, first)


def _of_all_ranks(
    reports: Sequence[Report], by_rank: list[Sequence[Any]], row_type: type, first: Sequence[str]
) -> pa.Table:
    rows = [row for own in by_rank for row in own]
    table = table_of(rows, row_type, first)
    # A row of the critical path has a rank of its own, on which its time passed.
    table = table.rename_columns(["on_rank" if name == "rank" else name for name in table.column_names])
    if {"root", "path", "type"} <= set(table.column_names):
        titles = [ModuleName(row.root, row.path, row.type).title for row in rows]
        table = table.add_column(0, "module", pa.array(titles, pa.string()))
    ranks = [rank for report, own in zip(reports, by_rank, strict=True) for rank in repeat(report.rank or 0, len(own))]
    return table.add_column(0, "rank", pa.array(ranks, pa.int32()))
