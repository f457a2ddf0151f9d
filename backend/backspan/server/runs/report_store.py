"""Keeps a run's reports, one for each rank, as SQL rows, and puts one together again."""

from dataclasses import fields
from typing import Any

import msgspec
from sqlalchemy import Text, cast, delete, insert, select
from sqlalchemy.orm import Session

from backspan.analysis.schema import Report, Tables
from backspan.server.runs.tables import Rank, Run, Step, Timing

# Raise this when the analysis gains something, and stored runs are analysed again.
ANALYSIS_VERSION = 5
_GROUPINGS = [
    "phases",
    "roles",
    "kernels",
    "self_times",
    "flop_ops",
    "collectives",
    *(it.name for it in fields(Tables)),
]
_COLUMNS = ("name", "file", "line", "root", "path", "op", "shape", "calls", "forward_us", "backward_us", "us")
_STEP_LISTS = {True: "each_us", False: "unprofiled_us"}
# Equal in the reports of all ranks.
_OF_ALL_RANKS = ("ranks", "straggler", "totals", "world_size")


def save_report(session: Session, run: Run, report: Report) -> None:
    """Replace whatever the run has with this report, of its first rank. The run list shows its figures."""
    for table in (Timing, Step, Rank):
        session.execute(delete(table).where(table.run_id == run.id))
    add_rank(session, run, report)
    run.summary = {key: msgspec.to_builtins(getattr(report, key)) for key in _OF_ALL_RANKS}
    run.analysis_version = ANALYSIS_VERSION
    # A number of samples is no step time to list or to follow.
    run.step_us = None if report.sampling and not report.sampling.is_timed else report.steps.median_us
    run.unprofiled_step_us = report.steps.unprofiled_median_us
    run.gradient_ratio = report.gradient.ratio
    run.peak_bytes = report.memory[0].peak_bytes if report.memory else None
    run.processes = len(report.steps.by_process) or 1
    run.costliest = _costliest(report)


def add_rank(session: Session, run: Run, report: Report) -> None:
    summary: dict[str, Any] = {
        key: msgspec.to_builtins(value) for key, value in vars(report).items() if key not in _OF_ALL_RANKS
    }
    of_rank = {"run_id": run.id, "rank": report.rank or 0}
    timings = [
        {**of_rank, "grouping": grouping, "position": position}
        | {column: row.pop(column, None) for column in _COLUMNS}
        | {"details": row}
        for grouping in _GROUPINGS
        for position, row in enumerate(summary.pop(grouping))
    ]
    steps = [
        {**of_rank, "profiled": profiled, "position": position, "duration_us": duration_us}
        for profiled, key in _STEP_LISTS.items()
        for position, duration_us in enumerate(summary["steps"].pop(key))
    ]
    session.execute(insert(Timing).execution_options(render_nulls=True), timings)
    session.execute(insert(Step), steps)
    session.execute(insert(Rank), [{**of_rank, "summary": summary}])


def rank_numbers(session: Session, run: Run) -> list[int]:
    return list(session.scalars(select(Rank.rank).where(Rank.run_id == run.id).order_by(Rank.rank)))


def load_report(session: Session, run: Run, rank: int | None = None) -> Report:
    """By default that of the lowest rank."""
    rank = rank_numbers(session, run)[0] if rank is None else rank
    own = session.get_one(Rank, (run.id, rank)).summary
    document = {**own, **(run.summary or {}), **{grouping: [] for grouping in _GROUPINGS}}
    document["steps"] = {**document["steps"], **{key: [] for key in _STEP_LISTS.values()}}
    for step in session.scalars(select(Step).where(Step.run_id == run.id, Step.rank == rank).order_by(Step.position)):
        document["steps"][_STEP_LISTS[step.profiled]].append(step.duration_us)
    # Plain tuples, and JSON as text for msgspec: SQLAlchemy's mappings and its decoding take several times as long.
    query = select(Timing.grouping, cast(Timing.details, Text), *(getattr(Timing, name) for name in _COLUMNS))
    query = query.where(Timing.run_id == run.id, Timing.rank == rank).order_by(Timing.grouping, Timing.position)
    for grouping, details, *values in session.connection().execute(query):
        document[grouping].append(dict(zip(_COLUMNS, values, strict=True), **msgspec.json.decode(details)))
    return msgspec.convert(document, Report)


def _costliest(report: Report) -> str | None:
    ranked = [(row.backward_us, f"{row.file}:{row.line}") for row in report.lines]
    backward_us, name = max(ranked or [(row.backward_us, row.name) for row in report.ops], default=(0, ""))
    return name if backward_us else None
