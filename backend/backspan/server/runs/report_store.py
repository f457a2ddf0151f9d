"""Keeps a report as SQL rows, and puts it together again."""

from dataclasses import fields
from typing import Any

import msgspec
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from backspan.analysis.schema import Report, Tables
from backspan.server.runs.tables import Run, Step, Timing

_GROUPINGS = ["phases", *(table.name for table in fields(Tables))]
_COLUMNS = ("name", "file", "line", "root", "path", "op", "shape", "calls", "forward_us", "backward_us", "us")
_STEP_LISTS = {True: "each_us", False: "unprofiled_us"}


def save_report(session: Session, run: Run, report: Report) -> None:
    summary: dict[str, Any] = msgspec.to_builtins(report)
    timings = [
        {"run_id": run.id, "grouping": grouping, "position": position}
        | {column: row.pop(column, None) for column in _COLUMNS}
        | {"details": row}
        for grouping in _GROUPINGS
        for position, row in enumerate(summary.pop(grouping))
    ]
    steps = [
        {"run_id": run.id, "profiled": profiled, "position": position, "duration_us": duration_us}
        for profiled, key in _STEP_LISTS.items()
        for position, duration_us in enumerate(summary["steps"].pop(key))
    ]
    session.execute(insert(Timing).execution_options(render_nulls=True), timings)
    session.execute(insert(Step), steps)
    run.summary = summary
    run.step_us = report.steps.median_us
    run.unprofiled_step_us = report.steps.unprofiled_median_us
    run.gradient_ratio = report.gradient.ratio
    run.costliest = _costliest(report)


def load_report(session: Session, run: Run) -> Report:
    assert run.summary is not None
    document = {**run.summary, **{grouping: [] for grouping in _GROUPINGS}}
    document["steps"] = {**document["steps"], **{key: [] for key in _STEP_LISTS.values()}}
    for step in session.scalars(select(Step).where(Step.run_id == run.id).order_by(Step.position)):
        document["steps"][_STEP_LISTS[step.profiled]].append(step.duration_us)
    query = select(Timing.__table__).where(Timing.run_id == run.id).order_by(Timing.grouping, Timing.position)
    for row in session.execute(query).mappings():
        document[row["grouping"]].append({**row, **row["details"]})
    return msgspec.convert(document, Report)


def _costliest(report: Report) -> str | None:
    ranked = [(row.backward_us, f"{row.file}:{row.line}") for row in report.lines]
    backward_us, name = max(ranked or [(row.backward_us, row.name) for row in report.ops], default=(0, ""))
    return name if backward_us else None
