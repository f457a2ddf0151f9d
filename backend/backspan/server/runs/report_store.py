"""Stores a run's reports, one for each rank, as SQL rows, and reassembles them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Text, cast, delete, insert, select, true
from sqlalchemy.orm import Session

from backspan.masking.runs import mask_report
from backspan.masking.text import mask_source
from backspan.model.report import TABLES, Report
from backspan.model.stored_reports import open_report
from backspan.server.ingest.messages import STEPS
from backspan.server.runs.tables import RankRecord, RunRecord, SourceFileRecord, StepRecord, TimingRecord
from backspan.server.storage.database import Base

# Raise this when the analysis gains something, so that stored runs are analysed again.
ANALYSIS_VERSION = 11
# This version marks a run whose stored events are damaged. It is analysed again before the others.
TO_REBUILD = 0
_BATCH_ROWS = 2000
# The tables that are stored as rows of `timings`. All else in a report goes into its rank's or its run's `summary`.
GROUPINGS = [name for name, table in TABLES.items() if not table.is_shared_by_ranks]
_COLUMNS = ("name", "file", "line", "root", "path", "op", "shape", "calls", "forward_us", "backward_us", "us")
_STEP_LISTS = {True: "each_us", False: "unprofiled_us"}
# These fields are equal in the reports of all ranks, so they are stored once, with the run.
_OF_ALL_RANKS = ("straggler", "totals", "world_size", *(name for name in TABLES if name not in GROUPINGS))

_ALL_ROWS = (*GROUPINGS, STEPS)

_Batch = tuple[type[Base], list[dict[str, Any]]]
# Opens a transaction in which nobody else writes the rank, and yields it with the row that it locked.
Writing = Callable[[], AbstractContextManager[tuple[Session, Any]]]


@dataclass
class RankChange:
    """A rank's report, of whose tables only the `changed` are not stored yet. The others may be empty here."""

    report: Report
    events: str | None
    changed: Collection[str]

    @property
    def row_count(self) -> int:
        return 1 + sum(len(getattr(self.report, name)) for name in self.changed if name != STEPS)


def save_rank(writing: Writing, run_id: str, report: Report, events: str | None = None) -> int:
    """Store a rank's report, replacing any earlier one, and return the rank's number. `writing` must lock the run.

    A new rank is written in batches, so that others can write in between. Readers see it only once its row in `ranks`
    exists, which comes last. A rank that readers can already see is replaced in one transaction.
    """
    rank = report.rank or 0
    with writing() as (session, run):
        if is_shown := session.get(RankRecord, (run_id, rank)) is not None:
            # The first release stored these fields with the rank. Copy them to the run now, so that its report has them
            # until `finish_run`.
            run.summary = _of_all_ranks(report) | (run.summary or {})
        if is_shown or RankChange(report, events, _ALL_ROWS).row_count + report.steps.count <= _BATCH_ROWS:
            _replace_rows(session, run_id, rank, _batches(run_id, [RankChange(report, events, _ALL_ROWS)]))
            change_ranks(session, run_id, [RankChange(report, events, ())])
            return rank
    save_rows(writing, run_id, report)
    with writing() as (session, _):
        change_ranks(session, run_id, [RankChange(report, events, ())])
    return rank


def save_rows(writing: Writing, run_id: str, report: Report) -> None:
    """Store the tables of a rank that readers do not see yet, in batches."""
    rank, batches = report.rank or 0, _batches(run_id, [RankChange(report, None, _ALL_ROWS)])
    with writing() as (session, _):
        _replace_rows(session, run_id, rank, islice(batches, 1))
    for table, rows in batches:
        with writing() as (session, _):
            session.connection().execute(insert(table), rows)


def _replace_rows(session: Session, run_id: str, rank: int, batches: Iterator[_Batch]) -> None:
    delete_ranks(session, run_id, [rank])
    for table, rows in batches:
        session.connection().execute(insert(table), rows)


def change_ranks(session: Session, run_id: str, changes: list[RankChange]) -> None:
    """Replace these ranks' changed tables and their summaries, and so show them to readers."""
    for name in {name for change in changes for name in change.changed}:
        ranks = [change.report.rank or 0 for change in changes if name in change.changed]
        table = StepRecord if name == STEPS else TimingRecord
        stale = delete(table).where(table.run_id == run_id, table.rank.in_(ranks))
        session.connection().execute(stale if name == STEPS else stale.where(TimingRecord.grouping == name))
    for table_of_rows, rows in _batches(run_id, changes):
        session.connection().execute(insert(table_of_rows), rows)
    summaries = [
        {"run_id": run_id, "rank": one.report.rank or 0, "summary": _summary(one.report), "events": one.events}
        for one in changes
    ]
    if summaries:
        is_changed = RankRecord.rank.in_([one["rank"] for one in summaries])
        session.execute(delete(RankRecord).where(RankRecord.run_id == run_id, is_changed))
        session.connection().execute(insert(RankRecord), summaries)


def finish_run(session: Session, run: RunRecord, report: Report, ranks: list[int]) -> None:
    """Complete a run once all its `ranks` are stored. The run list shows figures from `report`, the lowest rank's."""
    delete_ranks(session, run.id, list(set(rank_numbers(session, run)) - set(ranks)))
    run.summary, run.has_report, run.edition = _of_all_ranks(report), True, (run.edition or 0) + 1
    run.analysis_version = ANALYSIS_VERSION
    # An untimed Julia profile only counts samples, which gives no step time to list or follow.
    is_timed = report.sampling.is_timed if report.sampling else report.steps.count > 0
    run.step_us = report.steps.median_us if is_timed else None
    run.unprofiled_step_us = report.steps.unprofiled_median_us
    run.gradient_ratio = report.gradient.ratio
    run.peak_bytes = report.memory[0].peak_bytes if report.memory else None
    run.processes = len(report.steps.by_process) or 1
    run.costliest = _costliest(report)
    titles = [one.title for one in report.findings if one.severity != "info"]
    run.verdict = report.diagnosis.verdict if report.diagnosis else None
    run.finding_count, run.top_finding = len(titles), titles[0] if titles else None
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


def delete_ranks(session: Session, run_id: str, ranks: list[int]) -> None:
    for table in (TimingRecord, StepRecord, RankRecord):
        session.execute(delete(table).where(table.run_id == run_id, table.rank.in_(ranks)))


def _summary(report: Report) -> dict[str, Any]:
    own = {key: value for key, value in vars(report).items() if key not in {*_OF_ALL_RANKS, *GROUPINGS}}
    summary: dict[str, Any] = msgspec.to_builtins(own)
    for key in _STEP_LISTS.values():
        del summary["steps"][key]
    return summary


def _batches(run_id: str, changes: list[RankChange]) -> Iterator[_Batch]:
    """Yield the rows of the changed tables in batches, each built only when it is needed."""
    timings = (
        {"run_id": run_id, "rank": one.report.rank or 0, "grouping": grouping, "position": position}
        | {column: row.pop(column, None) for column in _COLUMNS}
        | {"details": row}
        for one in changes
        for grouping in GROUPINGS
        if grouping in one.changed
        for position, row in enumerate(map(msgspec.to_builtins, getattr(one.report, grouping)))
    )
    steps = (
        {"run_id": run_id, "rank": one.report.rank or 0, "profiled": profiled, "position": position, "duration_us": us}
        for one in changes
        if STEPS in one.changed
        for profiled, key in _STEP_LISTS.items()
        for position, us in enumerate(getattr(one.report.steps, key))
    )
    for table, rows in ((TimingRecord, timings), (StepRecord, steps)):
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield table, batch


def rank_numbers(session: Session, run: RunRecord) -> list[int]:
    return list(session.scalars(select(RankRecord.rank).where(RankRecord.run_id == run.id).order_by(RankRecord.rank)))


def load_report(session: Session, run: RunRecord, rank: int | None = None) -> Report:
    """Reassemble one rank's report, by default the lowest rank's."""
    rank = rank_numbers(session, run)[0] if rank is None else rank
    return report_of(load_document(session, run, rank, [true()]), run)


def load_document(session: Session, run: RunRecord, rank: int, wanted: Iterable[ColumnElement[bool]]) -> dict[str, Any]:
    """Return a rank's report as decoded JSON, with the rows that each of the `wanted` conditions selects in turn."""
    own = session.get_one(RankRecord, (run.id, rank)).summary
    # An earlier release may have kept in the summary what is now a table.
    document = {**own, **(run.summary or {}), **{grouping: list(own.get(grouping, ())) for grouping in GROUPINGS}}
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
    for condition in wanted:
        for grouping, details, *values in session.connection().execute(query.where(condition)):
            document[grouping].append(dict(zip(_COLUMNS, values, strict=True), **msgspec.json.decode(details)))
    return document


def report_of(document: dict[str, Any], run: RunRecord) -> Report:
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
