"""Queries a series: the runs with one project, name and hardware. Only its latest runs are ever loaded."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.orm import Session

from backspan.comparison.change_points import find_change_points, noise_of
from backspan.comparison.estimate import Noise
from backspan.server.history.schemas import Point, Shift
from backspan.server.runs.tables import RunRecord

DEFAULT_RUNS = 100
ALL_BRANCHES = "*"
TRUNKS = ("main", "master")
COLUMNS = (
    RunRecord.id,
    RunRecord.created_at,
    RunRecord.git_commit,
    RunRecord.git_branch,
    RunRecord.is_baseline,
    RunRecord.disturbance,
    RunRecord.processes,
    RunRecord.step_us,
    RunRecord.unprofiled_step_us,
    RunRecord.peak_bytes,
)


@dataclass(frozen=True)
class SeriesKey:
    project_id: int
    name: str | None
    hardware: str | None

    @classmethod
    def of(cls, run: RunRecord) -> "SeriesKey":
        return cls(run.project_id, run.name, run.hardware)

    @property
    def conditions(self) -> list[ColumnElement[bool]]:
        return [
            RunRecord.project_id == self.project_id,
            RunRecord.name == self.name,
            RunRecord.hardware == self.hardware,
        ]


@dataclass
class RecentRuns:
    """A series' latest runs on one branch, oldest first."""

    runs: list[Any]
    has_older: bool
    branch: str | None
    branches: list[str]
    baseline: Any

    @cached_property
    def is_unprofiled(self) -> bool:
        return 2 * sum(run.unprofiled_step_us is not None for run in self.runs) > len(self.runs)

    def step_us(self, run: Any) -> float | None:
        step_us: float | None = run.unprofiled_step_us if self.is_unprofiled else run.step_us
        return step_us

    def steps(self) -> list[Point]:
        return [point(run, self.step_us(run)) for run in self.runs]


def latest_runs(session: Session, key: SeriesKey, branch: str | None = None, limit: int = DEFAULT_RUNS) -> RecentRuns:
    """Load a series' latest runs on one branch.

    The default is main or master, or else the commonest branch, so that pull requests cause no change points.
    """
    # A run that is not ready has no step time. Filtering by that, rather than by status, keeps the query on the series'
    # index.
    query = (
        select(*COLUMNS).where(*key.conditions, RunRecord.step_us.is_not(None)).order_by(RunRecord.created_at.desc())
    )
    runs = session.execute(query.limit(limit + 1)).all()
    branches: list[Any] = [name for name, _ in Counter(run.git_branch for run in runs if run.git_branch).most_common()]
    if branches and not set(TRUNKS) & set(branches):
        # Pull requests may have pushed the main branch out of the latest runs.
        branches[:0] = session.scalars(
            select(RunRecord.git_branch).where(*key.conditions, RunRecord.git_branch.in_(TRUNKS)).limit(1)
        )
    branch = branch or next((name for name in (*TRUNKS, *branches) if name in branches), None)
    if branch not in (None, ALL_BRANCHES) and any(run.git_branch not in (branch, None) for run in runs):
        runs = session.execute(
            query.where(or_(RunRecord.git_branch == branch, RunRecord.git_branch.is_(None))).limit(limit + 1)
        ).all()
    baseline = session.execute(select(*COLUMNS).where(RunRecord.is_baseline == True, *key.conditions)).first()  # noqa: E712
    return RecentRuns(list(runs[:limit][::-1]), len(runs) > limit, branch, branches, baseline)


def point(run: Any, value: float | None, *, is_time: bool = True) -> Point:
    return Point(
        run_id=run.id,
        created_at=run.created_at,
        git_commit=run.git_commit,
        value=value,
        is_baseline=run.is_baseline,
        disturbance=run.disturbance if is_time else None,
    )


def usable(points: list[Point]) -> list[Point]:
    """Return the points that say something about the code: those with a value that no other load spoiled."""
    return [one for one in points if one.value and one.value > 0 and not one.disturbance]


def shifts(points: list[Point]) -> list[Shift]:
    known = usable(points)
    return [
        Shift(
            last_before=known[found.index - 1], first_after=known[found.index], before=found.before, after=found.after
        )
        for found in find_change_points([one.value or 0 for one in known])
    ]


def series_noise(recent: RecentRuns, without: tuple[str | None, ...]) -> Noise | None:
    """Estimate how much the series' single-process runs scatter.

    `without` names the runs being compared. They are left out, or a real change between them would count as noise.
    """
    alone = {run.id for run in recent.runs[-DEFAULT_RUNS:] if run.processes == 1}.difference(without)
    return noise_of([one.value for one in usable(recent.steps()) if one.value and one.run_id in alone])


def pin_baseline(session: Session, run: RunRecord) -> None:
    """Make the run its series' only baseline."""
    others = update(RunRecord).where(RunRecord.is_baseline, *SeriesKey.of(run).conditions)
    session.execute(others.values(is_baseline=False))
    run.is_baseline = True
