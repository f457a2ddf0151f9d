"""Loads a run for a quick comparison: without the rows that are too cheap to be significant or to move the verdict."""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, and_, func, select
from sqlalchemy.orm import Session

from backspan.analysis.limits import remainders
from backspan.analysis.limits.remainders import FOLDED, FOLDED_FORWARD, FOLDED_NODES
from backspan.comparison.significance import OF_ROW, OF_STEP
from backspan.model.report import NamedTime, Report, ShapeRow
from backspan.server.runs.report_store import GROUPINGS, load_document, report_of
from backspan.server.runs.short_reports import KEPT_ROWS, first_rows, long_tables, rows_of, short_pools
from backspan.server.runs.tables import RunRecord, TimingRecord

# A row that is left out of one run costs less than this share of the step. That is too little to matter to the change
# of a row that is large enough to be significant.
LEAST_SHARE = OF_STEP * OF_ROW
_MOST_ROWS = round(1 / LEAST_SHARE)
_COMPARED = ("lines", "modules", "ops", "op_rest", "shapes", "kernels")
_OPS_US = TimingRecord.forward_us + TimingRecord.backward_us
_COST_US = func.coalesce(TimingRecord.us, _OPS_US + func.coalesce(TimingRecord.details["python_us"].as_float(), 0))


def load_costly_rows(session: Session, run: RunRecord, rank: int, step_us: float) -> tuple[Report, bool]:
    """Return the report with its long tables folded, and whether all that a comparison lists is whole.

    `step_us` is the mean step of the faster of the two runs.
    """
    long, least_us = long_tables(session, run.id, rank), LEAST_SHARE * step_us
    cut = [name for name in long if name in _COMPARED]
    wanted: list[ColumnElement[bool]] = [TimingRecord.grouping.in_([name for name in GROUPINGS if name not in long])]
    for name in cut:
        wanted += _costly(session, run.id, rank, name, least_us)
    document = load_document(session, run, rank, wanted)
    document |= {"flame": None, "memory": short_pools(document.get("memory", []), whole=["lines"])}
    if "shapes" in cut:
        document["shapes"] += _other_uses(session, run.id, rank, document["shapes"], least_us)
    report = report_of(document, run)
    _mark_as_folded(report, cut)
    return report, not cut


def _costly(session: Session, run_id: str, rank: int, table: str, least_us: float) -> list[ColumnElement[bool]]:
    """Select the costly rows and at least one more, which tells the comparison how cheap the others are."""
    rows = rows_of(run_id, rank, table)
    if table != "modules":
        costly = select(func.count()).where(rows, TimingRecord.position < _MOST_ROWS, least_us <= _COST_US)
        return first_rows(table, max((session.scalar(costly) or 0) + 1, KEPT_ROWS))
    # Modules are stored as a tree, and not by cost.
    ranked = select(TimingRecord.position, _COST_US).where(rows).order_by(_COST_US.desc(), TimingRecord.position)
    found = session.execute(ranked.limit(_MOST_ROWS)).all()
    count = max(sum(us >= least_us for _, us in found) + 1, KEPT_ROWS)
    return [and_(TimingRecord.grouping == table, TimingRecord.position.in_([at for at, _ in found[:count]]))]


def _other_uses(
    session: Session, run_id: str, rank: int, kept: list[dict[str, Any]], least_us: float
) -> list[dict[str, Any]]:
    """Return a row for what each costly op and shape takes outside the `kept` rows.

    A comparison adds up an op's uses on all lines, so many cheap rows can make one costly one.
    """
    names, key = ("calls", "forward_us", "backward_us"), (TimingRecord.op, TimingRecord.shape)
    uses = defaultdict[tuple[str, str | None], list[dict[str, Any]]](list)
    for row in kept:
        uses[row["op"], row["shape"]].append(row)
    sums = select(*key, func.count(), *(func.sum(getattr(TimingRecord, name)) for name in names))
    sums = sums.where(rows_of(run_id, rank, "shapes")).group_by(*key).having(func.sum(_OPS_US) >= least_us)
    return [
        {"file": None, "line": None, "op": op, "shape": shape, "forward_steps_us": [], "backward_steps_us": []}
        | {
            name: total and total - sum(row[name] for row in uses[op, shape])
            for name, total in zip(names, totals, strict=True)
        }
        for op, shape, count, *totals in session.execute(sums)
        if count > len(uses[op, shape])
    ]


def _mark_as_folded(report: Report, cut: list[str]) -> None:
    """Add the remainders by which a comparison knows a folded table, and with which the table adds up to the step."""
    for table, rest, name in (
        ("lines", "rest", FOLDED_FORWARD),
        ("ops", "op_rest", FOLDED_FORWARD),
        ("ops", "op_rest", FOLDED_NODES),
    ):
        if (rest if name == FOLDED_NODES else table) in cut:
            listed_us = sum(row.forward_us + row.backward_us for row in getattr(report, table))
            listed_us += sum(row.us for row in getattr(report, rest))
            getattr(report, rest).append(NamedTime(name, round(report.steps.mean_us - listed_us, 4), []))
    # The times of these remainders are never compared.
    if "shapes" in cut:
        report.shapes.append(ShapeRow(0, 0, 0, [], [], file=None, line=None, op=FOLDED, shape=None))
    if "kernels" in cut:
        report.kernels.append(remainders.kernel_row([]))
    if "modules" in cut:
        report.modules.append(remainders.module_row(None, []))
