"""Follows one row of the report through a series' runs, in SQL."""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.history.schemas import Metric, Part
from backspan.server.runs.tables import RankRecord, TimingRecord


def row_values(session: Session, run_ids: list[str], metric: Metric, key: str, part: Part) -> dict[str, float]:
    """Return the row's time, or its part of the peak, in each run that has it, by run id.

    `run_ids` must be oldest first. A run with several ranks gives the value of its lowest rank.
    """
    ranks = session.execute(
        select(RankRecord.run_id, func.min(RankRecord.rank))
        .where(RankRecord.run_id.in_(run_ids))
        .group_by(RankRecord.run_id)
    )
    lowest = {row[0]: row[1] for row in ranks}

    def rows(*conditions: ColumnElement[bool]) -> list[Any]:
        query = select(
            TimingRecord.run_id,
            TimingRecord.rank,
            TimingRecord.file,
            TimingRecord.line,
            TimingRecord.us,
            TimingRecord.forward_us,
            TimingRecord.backward_us,
        )
        query = query.add_columns(TimingRecord.details["source"].as_string().label("source"))
        query = query.add_columns(TimingRecord.details["function"].as_string().label("function"))
        query = query.add_columns(TimingRecord.details["peak_bytes"].as_float().label("peak_bytes"))
        found = session.execute(
            query.where(
                TimingRecord.run_id.in_(run_ids),
                TimingRecord.rank.in_(set(lowest.values())),
                TimingRecord.grouping == f"{metric}s",
                *conditions,
            )
        )
        return [row for row in found if row.rank == lowest[row.run_id]]

    if metric == "line":
        found = _same_line(rows, run_ids, key)
    elif metric == "module":
        root, _, path = key.partition(".")
        found = rows(TimingRecord.root == root, TimingRecord.path == path)
    else:
        found = rows(TimingRecord.name == key)
    if part == "memory":
        return {row.run_id: row.peak_bytes for row in found if row.peak_bytes is not None}
    if metric == "phase":
        return {row.run_id: row.us for row in found}
    return {row.run_id: row.forward_us * (part != "backward") + row.backward_us * (part != "forward") for row in found}


def _same_line(rows: Any, run_ids: list[str], key: str) -> list[Any]:
    """Find one source line in every run, even where edits have moved it.

    `key` is its FILE:LINE in the latest run that has that line. Other runs are matched by the line's text, function and
    file name.
    """
    file, _, line = key.rpartition(":")
    if not (line.isdecimal() and len(line) < 10):
        raise InputError(f"A line is named as FILE:LINE, not {key!r}.")
    there = rows(TimingRecord.file == file, TimingRecord.line == int(line))
    model = max(there, key=lambda row: run_ids.index(row.run_id), default=None)
    if model is None or model.source is None:
        return list(there)
    alike: defaultdict[str, list[Any]] = defaultdict(list)
    for row in sorted(
        rows(TimingRecord.details["source"].as_string() == model.source), key=lambda row: (row.file, row.line)
    ):
        if row.function == model.function and row.file.rpartition("/")[2] == file.rpartition("/")[2]:
            alike[row.run_id].append(row)
    # Lines with the same text are told apart by their order.
    twins = [(row.file, row.line) for row in alike[model.run_id]]
    return [found[twins.index((model.file, model.line))] for found in alike.values() if len(found) == len(twins)]
