"""Words the critical path."""

from collections.abc import Sequence

from backspan.model.report import NamedTime, Report
from backspan.model.units import duration
from backspan.model.what_if import CauseTime, PathRow

CAUSE_TITLES = {
    "compute": "kernels",
    "communication": "collectives",
    "copies": "copies",
    "data": "data loading",
    "host": "the host",
    "launch": "launch delays",
}
_LEAST_SHARE = 0.005


def causes_text(causes: Sequence[NamedTime | CauseTime]) -> str:
    total_us = sum(cause.us for cause in causes)
    shown = sorted((cause for cause in causes if cause.us > _LEAST_SHARE * total_us), key=lambda cause: -cause.us)
    return ", ".join(f"{CAUSE_TITLES[cause.name]} {duration(cause.us)} ({cause.us / total_us:.0%})" for cause in shown)


def row_name(row: PathRow) -> str:
    return row.name if row.rank is None else f"{row.name} on rank {row.rank}"


def path_rows_of(report: Report) -> list[PathRow]:
    """Return the path by line, or by op where it has no lines. It is empty if everything is on the path."""
    return report.critical_lines or report.critical_ops
