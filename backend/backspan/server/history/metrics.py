"""One row of the report in each of a series' runs, from SQL."""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.history.schemas import Metric, Part
from backspan.server.runs.tables import Rank, Timing


def row_values(session: Session, run_ids: list[str], metric: Metric, key: str, part: Part) -> dict[str, float]:
    """For the runs, oldest first, that have the row. A run of several ranks gives its lowest."""
    ranks = session.execute(
        select(Rank.run_id, func.min(Rank.rank)).where(Rank.run_id.in_(run_ids)).group_by(Rank.run_id)
    )
    lowest = {row[0]: row[1] for row in ranks}

    def rows(*conditions: ColumnElement[bool]) -> list[Any]:
        query = select(
            Timing.run_id, Timing.rank, Timing.file, Timing.line, Timing.us, Timing.forward_us, Timing.backward_us
        )
        query = query.add_columns(Timing.details["source"].as_string().label("source"))
        query = query.add_columns(Timing.details["function"].as_string().label("function"))
        found = session.execute(
            query.where(
                Timing.run_id.in_(run_ids),
                Timing.rank.in_(set(lowest.values())),
                Timing.grouping == f"{metric}s",
                *conditions,
            )
        )
        return [row for row in found if row.rank == lowest[row.run_id]]

    if metric == "line":
        found = _same_line(rows, run_ids, key)
    elif metric == "module":
        root, _, path = key.partition(".")
        found = rows(Timing.root == root, Timing.path == path)
    else:
        found = rows(Timing.name == key)
    if metric == "phase":
        return {row.run_id: row.us for row in found}
    return {row.run_id: row.forward_us * (part != "backward") + row.backward_us * (part != "forward") for row in found}


def _same_line(rows: Any, run_ids: list[str], key: str) -> list[Any]:
    """`key` is FILE:LINE in the latest run that has it. Elsewhere it is known by its text, function and file name."""
    file, _, line = key.rpartition(":")
    if not (line.isdecimal() and len(line) < 10):
        raise InputError(f"A line is named as FILE:LINE, not {key!r}.")
    there = rows(Timing.file == file, Timing.line == int(line))
    model = max(there, key=lambda row: run_ids.index(row.run_id), default=None)
    if model is None or model.source is None:
        return list(there)
    alike: defaultdict[str, list[Any]] = defaultdict(list)
    for row in sorted(rows(Timing.details["source"].as_string() == model.source), key=lambda row: (row.file, row.line)):
        if row.function == model.function and row.file.rpartition("/")[2] == file.rpartition("/")[2]:
            alike[row.run_id].append(row)
    # Lines with the same text are told apart by their order.
    twins = [(row.file, row.line) for row in alike[model.run_id]]
    return [found[twins.index((model.file, model.line))] for found in alike.values() if len(found) == len(twins)]
