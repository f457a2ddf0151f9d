"""The permission check on every route. A route cannot be added without naming the permissions that it needs."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from sqlalchemy import select

from backspan.server.auth.identity import identify, unknown_caller
from backspan.server.auth.rights import Caller, Permission, missing_permission
from backspan.server.errors import ForbiddenError, NotFoundError
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects.lookup import DEFAULT_PROJECT, named_project
from backspan.server.projects.tables import ProjectRecord
from backspan.server.runs.lookup import no_such_run
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.web import bodies
from backspan.server.web.dependencies import ServicesDep, services_of

_KEY = "x-permissions"
_BEARER = HTTPBearer(auto_error=False, description="An API token, or the one that `backspan serve` prints.")


def needs(*any_of: Permission) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that any one of these permissions opens. With none, it is public.

    The guard checks the permission in the project of the run or job in the path. If the project is named elsewhere, the
    guard checks only that the caller has the permission in some project, and the route must check the rest.
    """
    return {_KEY: list(any_of)}


def router_for(tag: str) -> APIRouter:
    return APIRouter(route_class=_GuardedRoute, tags=[tag], dependencies=[Depends(_BEARER)])


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]


def allowed_project(services: Services, caller: Caller, permission: Permission, name: str | None) -> str:
    """Return the present name of the project that the caller means, and raise unless they have the permission there.

    With no name, they mean the project that their token is limited to, or else the default one.
    """
    name = name or caller.project or DEFAULT_PROJECT
    with services.database.read() as session:
        project = named_project(session, name)
        # An outsider must not learn what a project is called now.
        if project and (caller.everywhere - {"account"} or caller.by_project.get(project.name)):
            name = project.name
    caller.require(permission, name)
    return name


def _managed_project(services: ServicesDep, caller: CallerDep, project: str) -> str:
    return allowed_project(services, caller, "manage", project)


# The query parameter `project`, which must name one that the caller manages.
ManagedProject = Annotated[str, Depends(_managed_project)]


class _GuardedRoute(APIRoute):
    """Checks permissions before the body is read. A dependency would run only after FastAPI had parsed it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        any_of: list[Permission] = (self.openapi_extra or {})[_KEY]
        limit_bytes: int = (self.openapi_extra or {}).get(bodies.LIMIT_KEY, bodies.USUAL_BYTES)

        async def guarded(request: Request) -> Response:
            await run_in_threadpool(_admit, request, any_of)
            if not self.body_field:
                return await handle(request)
            async with bodies.received(request, limit_bytes) as whole:
                return await handle(whole)

        return guarded


def _admit(request: Request, any_of: list[Permission]) -> None:
    request.state.caller = caller = identify(request)
    # A browser also adds cookies to requests that other sites make. It names the origin of each write, though, and
    # `BrowserGuard` checks that.
    is_write = request.method not in ("GET", "HEAD")
    if any_of and is_write and caller.via in ("session", "proxy") and "origin" not in request.headers:
        raise ForbiddenError("A browser's write must have an Origin header. From a program, use an API token.")
    if not any_of:
        return
    if not any(map(caller.may_somewhere, any_of)):
        raise unknown_caller(request) if caller.via == "nobody" else missing_permission(any_of[0])
    if run_id := request.path_params.get("run_id"):
        check_owned(services_of(request), caller, RunRecord, run_id, *any_of)
    if job_id := request.path_params.get("job_id"):
        check_owned(services_of(request), caller, JobRecord, job_id, *any_of)


def check_owned(
    services: Services, caller: Caller, table: type[RunRecord] | type[JobRecord], item_id: str, *any_of: Permission
) -> None:
    """Raise unless the caller has one of the permissions in the project of this run or job.

    An item in a project where the caller has no role is reported as not found.
    """
    if any(map(caller.may, any_of)):
        return
    with services.database.read() as session:
        project = session.scalar(select(ProjectRecord.name).join(table).where(table.id == item_id))
    if project is None or not (caller.by_project.get(project) or caller.may("read")):
        raise no_such_run() if table is RunRecord else NotFoundError("There is no such job.")
    if not any(caller.may(permission, project) for permission in any_of):
        raise missing_permission(any_of[0], project)
