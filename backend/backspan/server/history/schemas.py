"""The replies about history."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from backspan.comparison.schema import Verdict
from backspan.server.runs.tables import Diagnosed

Metric = Literal["step", "peak", "phase", "op", "module", "line"]
Part = Literal["total", "forward", "backward", "memory"]


class Point(BaseModel):
    run_id: str
    created_at: datetime
    git_commit: str | None
    value: float | None = Field(description="Microseconds or bytes; null where the run does not have it.")
    is_baseline: bool
    disturbance: str | None = Field(
        description="How other load spoiled this figure. Such a run is left out of change points and regressions."
    )


class Shift(BaseModel):
    """A change point. `before` and `after` are the medians of the levels on either side."""

    last_before: Point
    first_after: Point
    before: float
    after: float


class Series(BaseModel):
    project: str
    name: str
    hardware: str | None
    branch: str | None = Field(description="The branch shown, plus runs with no branch. `*` means all.")
    branches: list[str]
    basis: Literal["unprofiled", "profiled"] = Field(description="Which steps the step time comes from.")
    points: list[Point] = Field(description="Oldest first.")
    has_older: bool
    change_points: list[Shift]
    baseline: Point | None
    is_whole_peak: bool | None = Field(
        description="For memory, whether the figures include what was allocated before the recordings. The latest run "
        "decides, and runs of the other sort have no value."
    )


class RegressionRun(Point):
    job_id: str | None = Field(description="The job that made the run, if one did.")


class Regression(BaseModel):
    name: str
    hardware: str | None
    cause: Literal["change point", "baseline"]
    base: Point = Field(description="What the step is measured against: the last good run, or the baseline.")
    last_good: RegressionRun
    new: RegressionRun = Field(description="The first slow run.")
    ratio: float = Field(description="The current step time divided by the earlier one.")


class SeriesSummary(BaseModel):
    name: str
    hardware: str | None
    runs: int
    latest: Point
    recent_us: list[float]
    branch: str | None
    verdict: Diagnosed | None = Field(description="This and the next two are the latest run's.")
    finding_count: int | None
    top_finding: str | None
    baseline: Point | None


class ProjectHistory(BaseModel):
    name: str
    regressions: list[Regression]
    series: list[SeriesSummary] = Field(description="The series with the most recent runs.")
    series_count: int


class Earlier(BaseModel):
    run_id: str
    created_at: datetime
    git_branch: str | None


class Trend(BaseModel):
    run_id: str
    recent_us: list[float] = Field(description="The steps of the undisturbed runs up to this one, oldest first.")
    previous: Earlier | None = Field(
        description="The undisturbed run before it on its branch, or else on the main one. Null for a disturbed run."
    )
    may_differ: bool = Field(description="The two steps are further apart than the series scatters. Ask `/change`.")


class StepChange(BaseModel):
    """The fields of a comparison that lists show."""

    verdict: Verdict
    ratio: float
