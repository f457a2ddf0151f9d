"""Loads a report without the cheap rows of its long tables, so that a large run opens as fast as a small one."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema
from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import Session

from backspan.model.report import TABLES, Report
from backspan.server.runs.report_store import GROUPINGS, load_document, report_of
from backspan.server.runs.tables import RunRecord, TimingRecord

# A table with more rows than this is long.
MOST_SHORT_ROWS = 500
# A long table keeps at least this many of its rows.
KEPT_ROWS = 100
PARTS = (*GROUPINGS, "flame", "memory")
# The overview names the row of these tables that has the most backward time.
_RANKED_BY_BACKWARD = ("lines", "functions", "ops")


def _declared(name: str) -> str:
    if name not in PARTS:
        raise ValueError(f"must be one of {', '.join(PARTS)}")
    return name


PartName = Annotated[str, AfterValidator(_declared), WithJsonSchema({"type": "string", "enum": list(PARTS)})]


@dataclass
class ShortReport:
    """A report whose `shortened` tables have only their first rows, and so do not add up to the step.

    If `flame` is among them the report has none, and if `memory` is, its lists of what is alive are cut.
    """

    report: Report
    shortened: list[PartName]


def load_short_report(session: Session, run: RunRecord, rank: int, whole: Collection[str] = ()) -> ShortReport:
    """Load a rank's report, and shorten its long parts except for those named in `whole`."""
    cut = [name for name in long_tables(session, run.id, rank) if name not in whole]
    wanted: list[ColumnElement[bool]] = [TimingRecord.grouping.in_([name for name in GROUPINGS if name not in cut])]
    for name in cut:
        wanted += first_rows(name, KEPT_ROWS)
        if name in _RANKED_BY_BACKWARD:
            order = TimingRecord.backward_us.desc(), TimingRecord.position
            worst = session.scalar(
                select(TimingRecord.position).where(rows_of(run.id, rank, name)).order_by(*order).limit(1)
            )
            if worst is not None and worst >= KEPT_ROWS:
                wanted.append(and_(TimingRecord.grouping == name, TimingRecord.position == worst))
    document = load_document(session, run, rank, wanted)
    flame = document.get("flame")
    if "flame" not in whole and flame and len(flame["modules"]) + len(flame["stacks"]) > MOST_SHORT_ROWS:
        document["flame"] = None
        cut.append("flame")
    if "memory" not in whole and (pools := document.get("memory", [])) != (short := short_pools(pools)):
        document["memory"] = short
        cut.append("memory")
    return ShortReport(report_of(document, run), cut)


def long_tables(session: Session, run_id: str, rank: int) -> list[str]:
    query = select(TimingRecord.grouping).where(
        TimingRecord.run_id == run_id,
        TimingRecord.rank == rank,
        TimingRecord.grouping.in_(GROUPINGS),
        TimingRecord.position == MOST_SHORT_ROWS,
    )
    return list(session.scalars(query.order_by(TimingRecord.grouping)))


def rows_of(run_id: str, rank: int, table: str) -> ColumnElement[bool]:
    return and_(TimingRecord.run_id == run_id, TimingRecord.rank == rank, TimingRecord.grouping == table)


def first_rows(table: str, count: int) -> list[ColumnElement[bool]]:
    """Select a table's first rows, and of remainders also the negative ones, which come last however large they are."""
    is_here = TimingRecord.grouping == table
    first = [and_(is_here, TimingRecord.position < count)]
    if any(table == one.rest for one in TABLES.values()):
        return [*first, and_(is_here, TimingRecord.position >= count, TimingRecord.us < 0)]
    return first


def short_pools(pools: list[dict[str, Any]], whole: Collection[str] = ()) -> list[dict[str, Any]]:
    """Copy stored memory pools, with the long lists of what is alive at the peak cut, except for those in `whole`."""

    def short(name: str, rows: Any) -> Any:
        is_long = isinstance(rows, list) and len(rows) > MOST_SHORT_ROWS and name not in whole
        return rows[:KEPT_ROWS] if is_long else rows

    return [
        pool | {"at_peak": {name: short(name, rows) for name, rows in alive.items()}}
        if (alive := pool.get("at_peak"))
        else pool
        for pool in pools
    ]
