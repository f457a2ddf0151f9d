"""Finds the slowdowns of a series that are still open."""

import math
from typing import Literal

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from backspan.comparison.change_points import lasting_rises
from backspan.comparison.verdict import judge
from backspan.server.history.schemas import Point, Regression, RegressionRun
from backspan.server.history.series import RecentRuns, SeriesKey, point, series_noise, usable
from backspan.server.jobs.tables import JobRecord
from backspan.server.runs.report_store import load_report
from backspan.server.runs.tables import RunRecord

# A slowdown stays among the open regressions for this many runs.
REGRESSION_RUNS = 1000
# Judging a run loads its report, so the search for the first slow run judges only this many.
_MOST_JUDGED = 10


def open_regressions(session: Session, key: SeriesKey, recent: RecentRuns) -> list[Regression]:
    """Return the slowdowns that have neither recovered nor been accepted by pinning a slow run as the baseline."""

    def regression(
        cause: Literal["change point", "baseline"], base: Point, good: Point, slow: Point, ratio: float
    ) -> Regression:
        return Regression(
            name=key.name or "unnamed",
            hardware=key.hardware,
            cause=cause,
            base=base,
            last_good=_with_job(session, key, good),
            new=_with_job(session, key, slow),
            ratio=ratio,
        )

    points = usable(recent.steps())
    pinned = recent.baseline and point(recent.baseline, recent.step_us(recent.baseline))
    is_on_branch = bool(pinned) and recent.baseline.git_branch in (recent.branch, None)
    regressions = []
    for rise in lasting_rises([one.value or 0 for one in points]):
        good, slow = points[rise.index - 1 : rise.index + 1]
        # A pinned run accepts a slowdown only if it shows it. One with no comparable time is taken at the user's word.
        is_accepted = (
            is_on_branch
            and pinned.created_at >= slow.created_at
            and (pinned.value or math.inf) >= math.sqrt(rise.before * rise.lowest)
        )
        if not is_accepted:
            regressions.append(regression("change point", good, good, slow, rise.now / rise.before))
    if regressions or not pinned or pinned.disturbance:
        return regressions
    found = _slower_than_baseline(session, recent, pinned, points, is_on_branch=is_on_branch)
    return [regression("baseline", pinned, *found)] if found else []


def _slower_than_baseline(
    session: Session, recent: RecentRuns, pinned: Point, points: list[Point], *, is_on_branch: bool
) -> tuple[Point, Point, float] | None:
    """If the latest run is slower than the baseline, return the last good run, the first slow one, and the ratio."""
    earlier = [one for one in points if one.created_at <= pinned.created_at]
    later = points[len(earlier) :]
    if not later:
        return None
    baseline = load_report(session, session.get_one(RunRecord, pinned.run_id))
    noise = series_noise(recent, (pinned.run_id, later[-1].run_id))
    judged = 0

    def slowdown(run: Point) -> float | None:
        nonlocal judged
        judged += 1
        judgement = judge(baseline, load_report(session, session.get_one(RunRecord, run.run_id)), noise)
        return judgement.ratio if judgement.verdict == "slower" else None

    if (ratio := slowdown(later[-1])) is None:
        return None
    # A run is slow if it is nearer to the latest run than to the baseline, or is itself judged slower.
    halfway = (later[-1].value or 0) / math.sqrt(ratio)

    def is_slow(run: Point) -> bool:
        return (run.value or 0) > halfway or (judged < _MOST_JUDGED and slowdown(run) is not None)

    first = len(later) - 1
    while first and is_slow(later[first - 1]):
        first -= 1
    if first:
        return later[first - 1], later[first], ratio
    if is_on_branch or not earlier:
        return pinned, later[0], ratio
    # A branch that was never as fast as another branch's run has not become slower.
    return None if is_slow(earlier[-1]) else (earlier[-1], later[0], ratio)


def _with_job(session: Session, key: SeriesKey, run: Point) -> RegressionRun:
    job_id = session.scalar(
        select(JobRecord.id).where(
            or_(JobRecord.run_id == run.run_id, JobRecord.base_run_id == run.run_id),
            JobRecord.project_id == key.project_id,
        )
    )
    return RegressionRun(**run.model_dump(), job_id=job_id)
