"""Follows the peak memory through a series' runs, in SQL."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.model.memory import KINDS
from backspan.server.runs.tables import RankRecord


def kind_values(session: Session, run_ids: list[str], kind: str) -> dict[str, float]:
    """Return one kind's part of the peak, in each run that has kinds."""
    if kind not in KINDS:
        raise InputError(f"A kind of memory is one of {', '.join(KINDS)}, not {kind!r}.")
    found = _of_lowest_ranks(session, run_ids, RankRecord.summary[("memory", 0, "at_peak", "kinds")])
    return {run_id: kinds.get(kind, 0) for run_id, kinds in found.items() if kinds}


def of_one_sort(
    session: Session, run_ids: list[str], values: Mapping[str, float | None]
) -> tuple[bool | None, dict[str, float | None]]:
    """Keep the whole peaks or the partial ones, as the latest is. A step from one sort to the other is no change.

    `run_ids` must be oldest first.
    """
    is_whole = _of_lowest_ranks(session, run_ids, RankRecord.summary[("memory", 0, "includes_earlier")].as_boolean())
    latest = next((is_whole.get(run_id) for run_id in reversed(run_ids) if values.get(run_id) is not None), None)
    return latest, {run_id: value for run_id, value in values.items() if is_whole.get(run_id) == latest}


def _of_lowest_ranks(session: Session, run_ids: list[str], column: ColumnElement[Any]) -> dict[str, Any]:
    query = select(RankRecord.run_id, func.min(RankRecord.rank).label("rank")).where(RankRecord.run_id.in_(run_ids))
    lowest = query.group_by(RankRecord.run_id).subquery()
    is_lowest = (RankRecord.run_id == lowest.c.run_id) & (RankRecord.rank == lowest.c.rank)
    return {row[0]: row[1] for row in session.execute(select(RankRecord.run_id, column).join(lowest, is_lowest))}
