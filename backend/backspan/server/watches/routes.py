"""Routes for watched jobs."""

from typing import Annotated

from fastapi import Body, Query

from backspan.model.watch import CaptureRequest
from backspan.remote.fields import Name
from backspan.server.auth.access import CallerDep, allowed_project, needs, router_for
from backspan.server.watches import capturing, queries, reports, schemas
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import PROJECT_HELP, Page, RankQuery

router = router_for("watches")


@router.put("/watch-reports", openapi_extra=needs("push"))
def put_watch_report(
    services: ServicesDep,
    caller: CallerDep,
    report: Annotated[schemas.CheckedReport, Body()],
    project: Annotated[Name | None, Query(description=PROJECT_HELP)] = None,
) -> schemas.ReportReply:
    """Replace a rank's report, unless a later one has arrived. The reply has the latest request for a capture."""
    return reports.store_report(services, allowed_project(services, caller, "push", project), report)


@router.get("/watches", openapi_extra=needs("read"))
def list_watches(
    services: ServicesDep, caller: CallerDep, wanted: Annotated[schemas.WatchFilter, Query()]
) -> Page[schemas.ListedWatch]:
    """List watched jobs, newest first."""
    with services.database.read() as session:
        return queries.list_watches(session, caller, wanted)


@router.get("/watches/{watch_id}", openapi_extra=needs("read"))
def get_watch(services: ServicesDep, caller: CallerDep, watch_id: str, rank: RankQuery = None) -> schemas.Watch:
    """Return a watched job's findings, ranks and captures, with the history of one rank's steps."""
    with services.database.read() as session:
        return queries.describe_watch(session, caller, watch_id, rank)


@router.post("/watches/{watch_id}/captures", status_code=202, openapi_extra=needs("push"))
def request_capture(services: ServicesDep, caller: CallerDep, watch_id: str) -> CaptureRequest:
    """Ask all ranks for a capture at one step. While an earlier request waits, that one is returned."""
    return capturing.request_capture(services, caller, watch_id)


@router.delete("/watches/{watch_id}", status_code=204, openapi_extra=needs("edit"))
def delete_watch(services: ServicesDep, caller: CallerDep, watch_id: str) -> None:
    """Delete a watched job's history. Its captures stay, as runs. A job that still runs comes back."""
    reports.delete_watch(services, caller, watch_id)
