"""Routes for comparisons, series, baselines and a project's regressions."""

from typing import Annotated

import msgspec
from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool

from backspan.comparison.estimate import Noise
from backspan.comparison.schema import Comparison
from backspan.server.auth.access import CallerDep, allowed_project, check_owned, needs, router_for
from backspan.server.history import schemas, series
from backspan.server.history.comparing import ShortComparison, compare_costly_rows, compare_stored
from backspan.server.history.series import DEFAULT_RUNS, SeriesKey, latest_runs, series_noise
from backspan.server.history.summaries import describe_project, describe_series
from backspan.server.history.trends import trends_of
from backspan.server.runs.large_reports import few_at_a_time, with_reports
from backspan.server.runs.lookup import find_ready_run, find_run
from backspan.server.runs.tables import RunRecord
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import PROJECT_HELP, RankQuery

router = router_for("history")


@router.get("/compare", response_model=Comparison, openapi_extra=needs("read"))
async def compare_runs(
    services: ServicesDep, caller: CallerDep, base: str, new: str, rank: RankQuery = None
) -> Response:
    """Compare the run `new` against the run `base`. Single runs are judged by the noise of the base's series."""
    for run_id in (base, new):
        await run_in_threadpool(check_owned, services, caller, RunRecord, run_id, "read")
    content = await with_reports(services, [base, new], rank, lambda: compare_stored(services, base, new, rank))
    return Response(content, media_type="application/json")


@router.get("/compare/short", response_model=ShortComparison, openapi_extra=needs("read"))
async def compare_short(
    services: ServicesDep, caller: CallerDep, base: str, new: str, rank: RankQuery = None
) -> Response:
    """Compare the runs without the cheapest rows of their long tables, which takes little time for runs of any size."""
    for run_id in (base, new):
        await run_in_threadpool(check_owned, services, caller, RunRecord, run_id, "read")
    content = await few_at_a_time(lambda: compare_costly_rows(services, base, new, rank))
    return Response(content, media_type="application/json")


@router.get("/change", openapi_extra=needs("read"))
async def get_change(services: ServicesDep, caller: CallerDep, base: str, new: str) -> schemas.StepChange:
    """Return only the verdict and the ratio that `/compare/short` gives."""
    reply = await compare_short(services, caller, base, new)
    found = msgspec.json.decode(reply.body)["comparison"]
    return schemas.StepChange(verdict=found["verdict"], ratio=found["ratio"])


@router.get("/trends", openapi_extra=needs("read"))
def list_trends(
    services: ServicesDep, caller: CallerDep, run: Annotated[list[str], Query(max_length=200)]
) -> list[schemas.Trend]:
    """Return the latest steps of each run's series, up to that run. Runs with no step time are left out."""
    with services.database.read() as session:
        return trends_of(session, caller, run)


@router.get("/runs/{run_id}/noise", openapi_extra=needs("read"))
def get_noise(services: ServicesDep, run_id: str, without: str | None = None) -> Noise | None:
    """Return how much single runs of this run's series scatter, or null if there are too few.

    This run and the run `without` are left out.
    """
    with services.database.read() as session:
        return series_noise(latest_runs(session, SeriesKey.of(find_run(session, run_id))), (run_id, without))


@router.put("/runs/{run_id}/baseline", status_code=204, openapi_extra=needs("edit"))
def pin_baseline(services: ServicesDep, run_id: str) -> None:
    """Make the run its series' baseline, in place of any other."""
    with services.database.write() as session:
        series.pin_baseline(session, find_ready_run(session, run_id))


@router.delete("/runs/{run_id}/baseline", status_code=204, openapi_extra=needs("edit"))
def unpin_baseline(services: ServicesDep, run_id: str) -> None:
    with services.database.write() as session:
        find_run(session, run_id).is_baseline = False


@router.get("/series", openapi_extra=needs("read"))
def get_series(
    services: ServicesDep,
    caller: CallerDep,
    name: str,
    project: Annotated[str | None, Query(description=PROJECT_HELP)] = None,
    hardware: Annotated[str | None, Query(description="Leave it out for runs whose hardware is unknown.")] = None,
    branch: Annotated[str | None, Query(description="By default main, or the commonest. `*` means all.")] = None,
    metric: schemas.Metric = "step",
    key: Annotated[str | None, Query(description="The phase's or op's name, ROOT.PATH, or FILE:LINE.")] = None,
    part: schemas.Part = "total",
    limit: Annotated[int, Query(ge=1, le=2000)] = DEFAULT_RUNS,
) -> schemas.Series:
    """Return one metric of the latest runs that share a project, a name and hardware, with its change points."""
    project = allowed_project(services, caller, "read", project)
    with services.database.read() as session:
        return describe_series(
            session, project, name, hardware or None, branch=branch, limit=limit, metric=metric, key=key, part=part
        )


@router.get("/project", openapi_extra=needs("read"))
def get_project(services: ServicesDep, caller: CallerDep, name: str) -> schemas.ProjectHistory:
    """Return a project's series, and their open regressions with the worst first."""
    name = allowed_project(services, caller, "read", name)
    with services.database.read() as session:
        return describe_project(session, name)
