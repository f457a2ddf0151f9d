"""Stores a run's reports, one for each rank, as SQL rows, and reassembles them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import Text, cast, delete, insert, select
from sqlalchemy.orm import Session

from backspan.masking.runs import mask_report
from backspan.masking.text import mask_source
from backspan.model.report import TABLES, Report
from backspan.model.stored_reports import open_report
from backspan.server.runs.tables import RankRecord, RunRecord, SourceFileRecord, StepRecord, TimingRecord
from backspan.server.storage.database import Base

# Raise this when the analysis gains something, so that stored runs are analysed again.
ANALYSIS_VERSION = 11
# This version marks a run whose stored events are damaged. It is analysed again before the others.
TO_REBUILD = 0
_BATCH_ROWS = 2000
# The tables that are stored as rows of `timings`. All else in a report goes into its rank's or its run's `summary`.
_GROUPINGS = [name for name, table in TABLES.items() if not table.is_shared_by_ranks]
_COLUMNS = ("name", "file", "line", "root", "path", "op", "shape", "calls", "forward_us", "backward_us", "us")
_STEP_LISTS = {True: "each_us", False: "unprofiled_us"}
# These fields are equal in the reports of all ranks, so they are stored once, with the run.
_OF_ALL_RANKS = ("straggler", "totals", "world_size", *(name for name in TABLES if name not in _GROUPINGS))

# Opens a transaction in which the run is locked.
Writing = Callable[[], AbstractContextManager[tuple[Session, RunRecord]]]


def save_rank(writing: Writing, run_id: str, report: Report) -> int:
    """Store a rank's report, replacing any earlier one, and return the rank's number.

    A new rank is written in batches, so that others can write in between. Readers see it only once its row in `ranks`
    exists, which comes last. A rank that readers can already see is replaced in one transaction.
    """
    rank = report.rank or 0
    batches = _batches(run_id, rank, report)
    with writing() as (session, run):
        if is_replaced := session.get(RankRecord, (run_id, rank)) is not None:
            # The first release stored these fields with the rank. Copy them to the run now, so that its report has them
            # until `finish_run`.
            run.summary = _of_all_ranks(report) | (run.summary or {})
        _delete_ranks(session, run_id, [rank])
        for table, rows in batches if is_replaced else ():
            session.connection().execute(insert(table), rows)
    for table, rows in batches:
        with writing() as (session, _):
            session.connection().execute(insert(table), rows)
    return rank


def finish_run(session: Session, run: RunRecord, report: Report, ranks: list[int]) -> None:
    """Complete a run once all its `ranks` are stored. The run list shows figures from `report`, the lowest rank's."""
    _delete_ranks(session, run.id, list(set(rank_numbers(session, run)) - set(ranks)))
    run.summary = _of_all_ranks(report)
    run.analysis_version = ANALYSIS_VERSION
    # An untimed Julia profile only counts samples, which gives no step time to list or follow.
    is_timed = report.sampling.is_timed if report.sampling else report.steps.count > 0
    run.step_us = report.steps.median_us if is_timed else None
    run.unprofiled_step_us = report.steps.unprofiled_median_us
    run.gradient_ratio = report.gradient.ratio
    run.peak_bytes = report.memory[0].peak_bytes if report.memory else None
    run.processes = len(report.steps.by_process) or 1
    run.costliest = _costliest(report)
    run.disturbance = _disturbance(session, run, len(ranks))


def _disturbance(session: Session, run: RunRecord, ranks: int) -> str | None:
    """Return the warning of the lowest disturbed rank. Ranks wait for each other, so one spoils the times of all."""
    found = session.execute(
        select(RankRecord.rank, RankRecord.summary)
        .where(RankRecord.run_id == run.id, RankRecord.summary[("steps", "disturbed")].as_boolean())
        .order_by(RankRecord.rank)
        .limit(1)
    ).first()
    if found is None:
        return None
    warnings = dict(zip(found.summary["warning_codes"], found.summary["warnings"], strict=False))
    reason: str = warnings.get("disturbed", "Other load on the machine spoiled the times of its steps.")
    return f"Rank {found.rank}: {reason}" if ranks > 1 else reason


def _of_all_ranks(report: Report) -> dict[str, Any]:
    return {key: msgspec.to_builtins(getattr(report, key)) for key in _OF_ALL_RANKS}


def _delete_ranks(session: Session, run_id: str, ranks: list[int]) -> None:
    for table in (TimingRecord, StepRecord, RankRecord):
        session.execute(delete(table).where(table.run_id == run_id, table.rank.in_(ranks)))


def _batches(run_id: str, rank: int, report: Report) -> Iterator[tuple[type[Base], list[dict[str, Any]]]]:
    """Yield a report's rows in batches, each built only when it is needed."""
    of_rank = {"run_id": run_id, "rank": rank}
    summary = {
        key: msgspec.to_builtins(value)
        for key, value in vars(report).items()
        if key not in {*_OF_ALL_RANKS, *_GROUPINGS}
    }
    timings = (
        {**of_rank, "grouping": grouping, "position": position}
        | {column: row.pop(column, None) for column in _COLUMNS}
        | {"details": row}
        for grouping in _GROUPINGS
        for position, row in enumerate(map(msgspec.to_builtins, getattr(report, grouping)))
    )
    steps = (
        {**of_rank, "profiled": profiled, "position": position, "duration_us": duration_us}
        for profiled, key in _STEP_LISTS.items()
        for position, duration_us in enumerate(summary["steps"].pop(key))
    )
    for table, rows in ((TimingRecord, timings), (StepRecord, steps)):
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield table, batch
    yield RankRecord, [{**of_rank, "summary": summary}]


def rank_numbers(session: Session, run: RunRecord) -> list[int]:
    return list(session.scalars(select(RankRecord.rank).where(RankRecord.run_id == run.id).order_by(RankRecord.rank)))


def load_report(session: Session, run: RunRecord, rank: int | None = None) -> Report:
    """Reassemble one rank's report, by default the lowest rank's."""
    rank = rank_numbers(session, run)[0] if rank is None else rank
    own = session.get_one(RankRecord, (run.id, rank)).summary
    # An earlier release may have kept in the summary what is now a table.
    document = {**own, **(run.summary or {}), **{grouping: list(own.get(grouping, ())) for grouping in _GROUPINGS}}
    document["steps"] = {**document["steps"], **{key: [] for key in _STEP_LISTS.values()}}
    for step in session.scalars(
        select(StepRecord).where(StepRecord.run_id == run.id, StepRecord.rank == rank).order_by(StepRecord.position)
    ):
        document["steps"][_STEP_LISTS[step.profiled]].append(step.duration_us)
    # Fetch plain tuples and let msgspec decode the JSON. SQLAlchemy's objects and decoding take several times as long.
    query = select(
        TimingRecord.grouping, cast(TimingRecord.details, Text), *(getattr(TimingRecord, name) for name in _COLUMNS)
    )
    query = query.where(TimingRecord.run_id == run.id, TimingRecord.rank == rank).order_by(
        TimingRecord.grouping, TimingRecord.position
    )
    for grouping, details, *values in session.connection().execute(query):
        document[grouping].append(dict(zip(_COLUMNS, values, strict=True), **msgspec.json.decode(details)))
    report = open_report(document)
    if not run.is_masked:
        mask_report(report)
    return report


def load_sources(session: Session, run: RunRecord, path: str | None = None) -> dict[str, str]:
    """Return the run's source files by path, or only the one with this `path`."""
    query = select(SourceFileRecord).where(SourceFileRecord.run_id == run.id)
    files = session.scalars(query if path is None else query.where(SourceFileRecord.path == path))
    return {file.path: file.text if run.is_masked else mask_source(file.text) for file in files}


def _costliest(report: Report) -> str | None:
    ranked = [(row.backward_us, f"{row.file}:{row.line}") for row in report.lines]
    backward_us, name = max(ranked or [(row.backward_us, row.name) for row in report.ops], default=(0, ""))
    return name if backward_us else None
