"""A project's stored runs and series. Times are microseconds."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from backspan.errors import InputError
from backspan.lookup.service import Service

_PAGE_RUNS = 500


@dataclass(frozen=True)
class Run:
    """A stored run. Every function that takes a run takes its `id`."""

    id: str
    project: str
    name: str
    created_at: datetime
    status: str
    error: str | None
    tags: list[str]
    notes: str
    git_commit: str | None
    git_branch: str | None
    hardware: str | None
    is_baseline: bool
    # The median step, with the profiler and without it.
    step_us: float | None
    unprofiled_step_us: float | None
    gradient_ratio: float | None
    # How other load on the machine spoiled its times, if it did.
    disturbance: str | None


@dataclass(frozen=True)
class Point:
    run_id: str
    created_at: datetime
    git_commit: str | None
    # Microseconds or bytes. It is None where the run does not have the metric.
    value: float | None
    is_baseline: bool
    disturbance: str | None


@dataclass(frozen=True)
class ChangePoint:
    """`before` and `after` are the medians of the levels on either side."""

    last_before: Point
    first_after: Point
    before: float
    after: float


@dataclass(frozen=True)
class Series:
    project: str
    name: str
    hardware: str | None
    branch: str | None
    basis: Literal["unprofiled", "profiled"]
    # Oldest first.
    points: list[Point]
    has_older: bool
    change_points: list[ChangePoint]
    baseline: Point | None


def runs(
    project: str | None = None,
    *,
    name: str | None = None,
    branch: str | None = None,
    tag: str | None = None,
    hardware: str | None = None,
    limit: int | None = None,
    server: str | None = None,
    token: str | None = None,
) -> list[Run]:
    """Return the runs of one project or of all, newest first: all that match, or the latest `limit`."""
    if limit is not None and limit < 1:
        raise InputError(f"`limit` must be at least 1, and is {limit}.")
    client = Service(server, token).client
    wanted = _given(project=project, name=name, branch=branch, tag=tag, hardware=hardware)
    # A run that arrives meanwhile moves the pages, so that one is listed twice.
    found: dict[str, Run] = {}
    offset, page_runs = 0, min(limit or _PAGE_RUNS, _PAGE_RUNS)
    while True:
        page = msgspec.convert(client.get("/runs", **wanted, limit=page_runs, offset=offset)["items"], list[Run])
        found |= {run.id: run for run in page}
        offset += page_runs
        if project and not found:
            # This raises if there is no such project.
            client.get("/project", name=project)
        if len(page) < page_runs or (limit and len(found) >= limit):
            return list(found.values())[:limit]


def series(
    project: str,
    name: str,
    *,
    hardware: str | None = None,
    branch: str | None = None,
    metric: Literal["step", "peak", "phase", "op", "module", "line"] = "step",
    key: str | None = None,
    part: Literal["total", "forward", "backward", "memory"] = "total",
    limit: int | None = None,
    server: str | None = None,
    token: str | None = None,
) -> Series:
    """Return one metric of the latest runs that share a project, a name and hardware, with its change points.

    `hardware` is by default that of the latest run of that name. `branch` is by default the main one, and "*" means
    all. `key` names the phase, the op, the module as ROOT.PATH, or the line as FILE:LINE.
    """
    client = Service(server, token).client
    if hardware is None:
        latest = client.get("/runs", project=project, name=name, status="ready", limit=1)["items"]
        if not latest:
            raise InputError(f"The project {project!r} has no run named {name!r}.")
        hardware = latest[0]["hardware"]
    wanted = _given(hardware=hardware, branch=branch, metric=metric, key=key, part=part, limit=limit)
    found = msgspec.convert(client.get("/series", project=project, name=name, **wanted), Series)
    if key and all(point.value is None for point in found.points):
        raise InputError(f"No run of this series has the {metric} {key!r}.")
    return found


def _given(**params: Any) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}
