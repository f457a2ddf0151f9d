"""Builds the replies that describe one series, or all the series of a project."""

from collections.abc import Mapping

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.errors import NotFoundError
from backspan.server.history import schemas
from backspan.server.history.metrics import row_values
from backspan.server.history.peaks import kind_values, of_one_sort
from backspan.server.history.regressions import REGRESSION_RUNS, open_regressions
from backspan.server.history.series import RecentRuns, SeriesKey, latest_runs, point, shifts, usable
from backspan.server.projects.lookup import find_project
from backspan.server.runs.tables import RunRecord

_MOST_SERIES = 200
_SPARKLINE_RUNS = 30


def describe_series(
    session: Session,
    project: str,
    name: str,
    hardware: str | None,
    *,
    branch: str | None,
    limit: int,
    metric: schemas.Metric,
    key: str | None,
    part: schemas.Part,
) -> schemas.Series:
    recent = latest_runs(session, SeriesKey(find_project(session, project).id, name, hardware), branch, limit)
    if not recent.runs and not recent.branches:
        raise NotFoundError(f"The project has no run named {name!r} on {hardware or 'unknown hardware'}.")
    values = _values(session, recent, metric, key, part)
    is_time, is_whole = metric != "peak" and part != "memory", None
    if not is_time:
        is_whole, values = of_one_sort(session, _run_ids(recent), values)
    points = [point(run, values.get(run.id), is_time=is_time) for run in recent.runs]
    return schemas.Series(
        project=project,
        name=name,
        hardware=hardware,
        branch=recent.branch,
        branches=recent.branches,
        basis="unprofiled" if metric == "step" and recent.is_unprofiled else "profiled",
        points=points,
        has_older=recent.has_older,
        change_points=shifts(points),
        baseline=recent.baseline and point(recent.baseline, values.get(recent.baseline.id), is_time=is_time),
        is_whole_peak=is_whole,
    )


def _run_ids(recent: RecentRuns) -> list[str]:
    """Return the ids of the runs and of the baseline, oldest first."""
    return [run.id for run in sorted([*recent.runs, *filter(None, [recent.baseline])], key=lambda run: run.created_at)]


def _values(
    session: Session, recent: RecentRuns, metric: schemas.Metric, key: str | None, part: schemas.Part
) -> Mapping[str, float | None]:
    """Return the metric of each run and of the baseline, by run id."""
    runs = [*recent.runs, *filter(None, [recent.baseline])]
    if metric == "step":
        return {run.id: recent.step_us(run) for run in runs}
    if metric == "peak":
        return kind_values(session, _run_ids(recent), key) if key else {run.id: run.peak_bytes for run in runs}
    if part == "memory" and metric != "line":
        raise InputError("The part `memory` is for a line. For a kind of memory, give the metric `peak` a `key`.")
    if not key:
        raise InputError(f"Name the {metric} in `key`.")
    return row_values(session, _run_ids(recent), metric, key, part)


def describe_project(session: Session, name: str) -> schemas.ProjectHistory:
    project_id = find_project(session, name).id
    every = session.execute(
        select(RunRecord.name, RunRecord.hardware, func.count())
        .where(RunRecord.project_id == project_id, RunRecord.step_us.is_not(None))
        .group_by(RunRecord.name, RunRecord.hardware)
        .order_by(func.max(RunRecord.created_at).desc())
    ).all()
    summaries, regressions = [], []
    for series_name, hardware, count in every[:_MOST_SERIES]:
        key = SeriesKey(project_id, series_name, hardware)
        recent = latest_runs(session, key, limit=REGRESSION_RUNS)
        if not (points := recent.steps()):
            continue
        regressions += open_regressions(session, key, recent)
        diagnosis = select(RunRecord.verdict, RunRecord.finding_count, RunRecord.top_finding)
        summaries.append(
            schemas.SeriesSummary(
                name=series_name or "unnamed",
                hardware=hardware,
                runs=count,
                latest=points[-1],
                branch=recent.branch,
                **session.execute(diagnosis.where(RunRecord.id == points[-1].run_id)).one()._asdict(),
                recent_us=[one.value for one in usable(points)[-_SPARKLINE_RUNS:] if one.value],
                baseline=recent.baseline and point(recent.baseline, recent.step_us(recent.baseline)),
            )
        )
    regressions.sort(key=lambda regression: -regression.ratio)
    return schemas.ProjectHistory(name=name, regressions=regressions, series=summaries, series_count=len(every))
