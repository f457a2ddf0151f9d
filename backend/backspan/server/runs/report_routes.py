"""Routes for a run's report, its tables, its source files and its job."""

from typing import Annotated, Literal

import msgspec
from fastapi import Query, Response
from sqlalchemy import or_, select

from backspan.model.report import Report
from backspan.server.auth.access import needs, router_for
from backspan.server.jobs.tables import JobRecord
from backspan.server.runs import export, schemas
from backspan.server.runs.large_reports import few_at_a_time, with_reports
from backspan.server.runs.lookup import find_rank, find_ready_run, find_run, find_source
from backspan.server.runs.report_store import load_report
from backspan.server.runs.short_reports import PARTS, PartName, ShortReport, load_short_report
from backspan.server.services import Services
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import RankQuery

router = router_for("reports")


def _report(services: Services, run_id: str, rank: int | None) -> Report:
    with services.database.read() as session:
        run = find_ready_run(session, run_id)
        return load_report(session, run, find_rank(session, run, rank))


@router.get("/runs/{run_id}/report", response_model=Report, openapi_extra=needs("read"))
async def get_report(services: ServicesDep, run_id: str, rank: RankQuery = None) -> Response:
    content = await with_reports(services, [run_id], rank, lambda: msgspec.json.encode(_report(services, run_id, rank)))
    return Response(content, media_type="application/json")


@router.get("/runs/{run_id}/report/short", response_model=ShortReport, openapi_extra=needs("read"))
async def get_short_report(
    services: ServicesDep,
    run_id: str,
    rank: RankQuery = None,
    whole: Annotated[list[PartName] | None, Query(max_length=len(PARTS), description="Parts not to shorten.")] = None,
) -> Response:
    """Return the report with only the first rows of its long tables, which takes little time for a run of any size."""

    def load() -> bytes:
        with services.database.read() as session:
            run = find_ready_run(session, run_id)
            return msgspec.json.encode(load_short_report(session, run, find_rank(session, run, rank), whole or ()))

    content = await (with_reports(services, [run_id], rank, load) if whole else few_at_a_time(load))
    return Response(content, media_type="application/json")


@router.get("/runs/{run_id}/tables/{table}", response_class=Response, openapi_extra=needs("read"))
async def export_table(
    services: ServicesDep,
    run_id: str,
    table: export.TableName,
    format: Literal["csv", "json"] = "json",
    rank: RankQuery = None,
) -> Response:
    """Export one of the report's tables, with the remainders that make it add up to the step."""
    write, media_type = (export.as_csv, "text/csv") if format == "csv" else (export.as_json, "application/json")
    content = await with_reports(services, [run_id], rank, lambda: write(_report(services, run_id, rank), table))
    headers = {"Content-Disposition": f'attachment; filename="{run_id}-{table}.{format}"'}
    return Response(content, media_type=media_type, headers=headers)


@router.get("/runs/{run_id}/source", openapi_extra=needs("read"))
def get_source(services: ServicesDep, run_id: str, path: str) -> schemas.SourceFile:
    """Return a file that the report's lines point to, as it was when the run was captured."""
    with services.database.read() as session:
        return schemas.SourceFile(path=path, text=find_source(session, find_ready_run(session, run_id), path))


@router.get("/runs/{run_id}/job", openapi_extra=needs("read"))
def get_job_of_run(services: ServicesDep, run_id: str) -> str | None:
    """Return the id of the job that recorded the run, or null if it was uploaded or its job is deleted."""
    with services.database.read() as session:
        run = find_run(session, run_id)
        is_its_job = or_(JobRecord.run_id == run.id, JobRecord.base_run_id == run.id)
        # Only a job in the run's own project is sure to be open to the caller.
        jobs = select(JobRecord.id).where(is_its_job, JobRecord.project_id == run.project_id)
        return session.scalar(jobs.order_by(JobRecord.created_at).limit(1))
