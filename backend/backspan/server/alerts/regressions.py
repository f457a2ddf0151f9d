"""Looks for a new regression in each series that has gained a run, and raises its alert."""

import logging
import math
import threading
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import exists, func, insert, select
from sqlalchemy.orm import Session

from backspan.server.alerts.outbox import raise_alert
from backspan.server.alerts.regression_text import describe_regression
from backspan.server.alerts.tables import CheckedRunRecord, DestinationRecord, KnownRegressionRecord
from backspan.server.history.regressions import REGRESSION_RUNS, open_regressions
from backspan.server.history.schemas import Regression
from backspan.server.history.series import SeriesKey, latest_runs
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import UNAVAILABLE, now

_log = logging.getLogger(__name__)
# Only the runs of this period are searched for unchecked ones, so that the search stays cheap in a long history.
_LOOK_BACK = timedelta(days=7)
# A series that is already known to be slow must slow by this factor again for another alert.
_FURTHER = 1.05
_IS_UNCHECKED = ~exists().where(CheckedRunRecord.run_id == RunRecord.id)


def check_new_runs(services: Services, stop: threading.Event) -> None:
    with services.database.read() as session:
        first_added = select(DestinationRecord.project_id, func.min(DestinationRecord.created_at))
        alerting_since = {row[0]: row[1] for row in session.execute(first_added.group_by(DestinationRecord.project_id))}
        unchecked = _unchecked_runs(session, alerting_since)
    for key, run_ids in unchecked.items():
        if stop.is_set():
            return
        try:
            _check_series(services, key, run_ids, alerting_since[key.project_id])
        except UNAVAILABLE:
            raise
        except Exception:
            _log.exception("The series %r could not be checked for regressions. Its next run tries again.", key.name)
            with services.database.write() as session:
                _mark_checked(session, run_ids)


def _unchecked_runs(session: Session, alerting_since: dict[int, datetime]) -> dict[SeriesKey, list[str]]:
    found = defaultdict(list)
    for project_id, since in alerting_since.items():
        runs = select(RunRecord.id, RunRecord.name, RunRecord.hardware).where(
            RunRecord.project_id == project_id,
            RunRecord.created_at >= max(since, now() - _LOOK_BACK),
            RunRecord.status == "ready",
            _IS_UNCHECKED,
        )
        for run_id, name, hardware in session.execute(runs):
            found[SeriesKey(project_id, name, hardware)].append(run_id)
    return found


def _check_series(services: Services, key: SeriesKey, run_ids: list[str], since: datetime) -> None:
    with services.database.read() as session:
        recent = latest_runs(session, key, limit=REGRESSION_RUNS)
        found = _only_new(open_regressions(session, key, recent), _known(session, key))
        # What was open before the project had a destination is no news.
        earlier = replace(recent, runs=[run for run in recent.runs if run.created_at < since])
        old = [_record(key, one) for one in open_regressions(session, key, earlier)] if found and earlier.runs else []
    messages = {one.new.run_id: describe_regression(services, one) for one in _only_new(found, old)}
    with services.database.write() as session:
        # Another process may have checked the series in the meantime.
        known = _known(session, key)
        for regression in _only_new(found, known):
            session.add(_record(key, regression))
            if message := messages.get(regression.new.run_id):
                raise_alert(session, key.project_id, "regression", regression.new.run_id, *message)
        _mark_checked(session, run_ids)


def _only_new(regressions: list[Regression], known: list[KnownRegressionRecord]) -> list[Regression]:
    latest = max(known, key=lambda one: one.first_slow_at, default=None)
    return [regression for regression in regressions if latest is None or _is_later(regression, latest)]


def _is_later(regression: Regression, known: KnownRegressionRecord) -> bool:
    """Return whether the series recovered after the known regression and slowed again, or has slowed further.

    The first slow run alone cannot tell: it shifts as runs arrive, are deleted or are analysed again.
    """
    if regression.last_good.created_at <= known.first_slow_at:
        return False
    has_recovered = (regression.last_good.value or 0) < math.sqrt(known.good_us * known.slow_us)
    return has_recovered or (regression.new.value or 0) > _FURTHER * known.slow_us


def _known(session: Session, key: SeriesKey) -> list[KnownRegressionRecord]:
    query = select(KnownRegressionRecord).filter_by(project_id=key.project_id, name=key.name, hardware=key.hardware)
    return list(session.scalars(query))


def _record(key: SeriesKey, regression: Regression) -> KnownRegressionRecord:
    return KnownRegressionRecord(
        project_id=key.project_id,
        name=key.name,
        hardware=key.hardware,
        first_slow_at=regression.new.created_at,
        good_us=regression.last_good.value or 0,
        slow_us=regression.new.value or 0,
    )


def _mark_checked(session: Session, run_ids: list[str]) -> None:
    remaining = select(RunRecord.id).where(RunRecord.id.in_(run_ids), _IS_UNCHECKED)
    session.execute(insert(CheckedRunRecord).from_select(["run_id"], remaining))
