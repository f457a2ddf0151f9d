"""Finds the runs before a run in its series, and tells whether its step may have changed since the last of them."""

import math
import statistics
from collections import defaultdict
from itertools import pairwise
from typing import Any

from sqlalchemy import Select, literal, or_, select, union_all
from sqlalchemy.orm import Session

from backspan.comparison.estimate import ASSUMED_SIGMA
from backspan.comparison.gate import LEAST_CHANGE
from backspan.server.auth.rights import Caller
from backspan.server.history.schemas import Earlier, Trend
from backspan.server.history.series import COLUMNS, TRUNKS, SeriesKey
from backspan.server.runs.tables import RunRecord

_SHOWN_RUNS = 12
# More are loaded than shown, since some are disturbed or of another branch.
_LOADED_RUNS = 30
_FEWEST_FOR_SCATTER = 8


def trends_of(session: Session, caller: Caller, run_ids: list[str]) -> list[Trend]:
    """Return a trend for each of these runs that has a step time. This takes two queries, however many they are."""
    query = select(*COLUMNS, RunRecord.project_id, RunRecord.name, RunRecord.hardware)
    runs = session.execute(
        query.where(RunRecord.id.in_(run_ids), RunRecord.step_us.is_not(None), caller.reads(RunRecord.project_id))
    ).all()
    if not runs:
        return []
    earlier: defaultdict[str, list[Any]] = defaultdict(list)
    for row in session.execute(union_all(*map(_runs_before, runs))):
        earlier[row.later_id].append(row)
    return [_trend(run, sorted(earlier[run.id], key=lambda row: row.created_at)) for run in runs]


def _runs_before(run: Any) -> "Select[Any]":
    branches = [*TRUNKS, *filter(None, [run.git_branch])]
    found = select(literal(run.id).label("later_id"), *COLUMNS).where(
        *SeriesKey(run.project_id, run.name, run.hardware).conditions,
        RunRecord.created_at < run.created_at,
        RunRecord.step_us.is_not(None),
        or_(RunRecord.git_branch.in_(branches), RunRecord.git_branch.is_(None)),
    )
    return select(found.order_by(RunRecord.created_at.desc()).limit(_LOADED_RUNS).subquery())


def _trend(run: Any, earlier: list[Any]) -> Trend:
    if run.git_branch not in (*TRUNKS, None):
        # A branch follows the main branch only up to its own first run.
        first = next((at for at, one in enumerate(earlier) if one.git_branch == run.git_branch), len(earlier))
        earlier = earlier[:first] + [one for one in earlier[first:] if one.git_branch == run.git_branch]
    # Steps with and without the profiler are never set against each other.
    basis = "step_us" if run.unprofiled_step_us is None else "unprofiled_step_us"
    usable = [one for one in earlier if getattr(one, basis) and not one.disturbance][-_SHOWN_RUNS:]
    steps_us, step_us = [getattr(one, basis) for one in usable], getattr(run, basis)
    if run.disturbance or not step_us:
        return Trend(run_id=run.id, recent_us=steps_us, previous=None, may_differ=False)
    if not usable:
        return Trend(run_id=run.id, recent_us=[step_us], previous=None, may_differ=False)
    last = usable[-1]
    # Repeats measure their own scatter, so the comparison may tell far smaller changes than the series does.
    margin = 0.0 if min(run.processes, last.processes) > 1 else _margin(steps_us)
    return Trend(
        run_id=run.id,
        recent_us=[*steps_us, step_us],
        previous=Earlier(run_id=last.id, created_at=last.created_at, git_branch=last.git_branch),
        may_differ=abs(math.log(step_us / steps_us[-1])) > max(margin, LEAST_CHANGE),
    )


def _margin(steps_us: list[float]) -> float:
    """Return the least change of the log step time that is worth a comparison, which reads both runs' reports."""
    if len(steps_us) < _FEWEST_FOR_SCATTER:
        return ASSUMED_SIGMA
    # About one pair of unchanged runs in twenty differs by three times the median difference.
    return 3 * statistics.median(abs(math.log(after / before)) for before, after in pairwise(steps_us))
