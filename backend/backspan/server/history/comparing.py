"""Compares two stored runs."""

import msgspec
from sqlalchemy.orm import Session

from backspan.comparison.build import ComparedRun, build_comparison
from backspan.server.history.series import SeriesKey, latest_runs, series_noise
from backspan.server.runs.lookup import find_rank, find_ready_run
from backspan.server.runs.report_store import load_report, load_sources
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services


def compare_stored(services: Services, base_id: str, new_id: str, rank: int | None) -> bytes:
    """Return the comparison as JSON. Single-process runs are judged by the noise of the base's series."""
    with services.database.read() as session:
        base, new = (find_ready_run(session, run_id) for run_id in (base_id, new_id))
        subjects = _subject(session, base, rank), _subject(session, new, rank)
        noise = series_noise(latest_runs(session, SeriesKey.of(base)), (base_id, new_id))
    return msgspec.json.encode(build_comparison(*subjects, noise))


def _subject(session: Session, run: RunRecord, rank: int | None) -> ComparedRun:
    report = load_report(session, run, find_rank(session, run, rank))
    report.provenance.hardware, report.provenance.git_commit = run.hardware, run.git_commit
    return ComparedRun(run.name or "unnamed", report, load_sources(session, run))
