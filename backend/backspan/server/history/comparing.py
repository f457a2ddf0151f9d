"""Compares two stored runs."""

from dataclasses import dataclass

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.comparison.build import ComparedRun, build_comparison
from backspan.comparison.estimate import Noise
from backspan.comparison.schema import Comparison
from backspan.model.report import Report
from backspan.server.history.costly_rows import load_costly_rows
from backspan.server.history.series import SeriesKey, latest_runs, series_noise
from backspan.server.runs.lookup import find_rank, find_ready_run
from backspan.server.runs.report_store import load_report, load_sources
from backspan.server.runs.tables import RankRecord, RunRecord
from backspan.server.services import Services


@dataclass
class ShortComparison:
    """Unless it `is_whole`, the rows of long tables that cost under 0.05% of the step may be among the remainders."""

    comparison: Comparison
    is_whole: bool


def compare_stored(services: Services, base_id: str, new_id: str, rank: int | None) -> bytes:
    """Return the comparison as JSON."""
    with services.database.read() as session:
        runs = [find_ready_run(session, run_id) for run_id in (base_id, new_id)]
        base, new = (_subject(session, run, load_report(session, run, find_rank(session, run, rank))) for run in runs)
        noise = _noise(session, *runs)
    return msgspec.json.encode(build_comparison(base, new, noise))


def compare_costly_rows(services: Services, base_id: str, new_id: str, rank: int | None) -> bytes:
    """Return a `ShortComparison` as JSON."""
    with services.database.read() as session:
        runs = [find_ready_run(session, run_id) for run_id in (base_id, new_id)]
        ranks = [(run, find_rank(session, run, rank)) for run in runs]
        step_us = min(_mean_step_us(session, *one) for one in ranks)
        reports, are_whole = zip(*(load_costly_rows(session, *one, step_us) for one in ranks), strict=True)
        base, new = (_subject(session, run, report) for run, report in zip(runs, reports, strict=True))
        noise = _noise(session, *runs)
    return msgspec.json.encode(ShortComparison(build_comparison(base, new, noise), all(are_whole)))


def _mean_step_us(session: Session, run: RunRecord, rank: int) -> float:
    mean_us = select(RankRecord.summary[("steps", "mean_us")].as_float())
    return float(session.execute(mean_us.where(RankRecord.run_id == run.id, RankRecord.rank == rank)).scalar_one())


def _noise(session: Session, base: RunRecord, new: RunRecord) -> Noise | None:
    """Single-process runs are judged by the noise of the base's series."""
    return series_noise(latest_runs(session, SeriesKey.of(base)), (base.id, new.id))


def _subject(session: Session, run: RunRecord, report: Report) -> ComparedRun:
    report.provenance.hardware, report.provenance.git_commit = run.hardware, run.git_commit
    return ComparedRun(run.name or "unnamed", report, load_sources(session, run))
