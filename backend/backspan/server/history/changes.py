"""Gives the verdict of a comparison without its tables, for lists of runs."""

import functools

from backspan.comparison.estimate import Noise
from backspan.comparison.verdict import judge
from backspan.server.history.schemas import StepChange
from backspan.server.history.series import SeriesKey, latest_runs, series_noise
from backspan.server.runs.lookup import find_ready_run
from backspan.server.runs.report_store import load_report
from backspan.server.storage.database import Database


def judge_stored(database: Database, base_id: str, new_id: str) -> StepChange:
    with database.read() as session:
        base, new = (find_ready_run(session, run_id) for run_id in (base_id, new_id))
        noise = series_noise(latest_runs(session, SeriesKey.of(base)), (base_id, new_id))
        editions = (base.id, base.edition), (new.id, new.edition)
    return _judged(database, editions, noise)


# Everyone who opens a list asks for the same few pairs.
@functools.lru_cache(1024)
def _judged(database: Database, editions: tuple[tuple[str, int], ...], noise: Noise | None) -> StepChange:
    with database.read() as session:
        base, new = (load_report(session, find_ready_run(session, run_id)) for run_id, _ in editions)
    found = judge(base, new, noise)
    return StepChange(verdict=found.verdict, ratio=found.ratio)
