"""Assembles the application."""

import contextlib
import errno
from collections.abc import AsyncIterator
from functools import partial

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from sqlalchemy import select
from starlette.requests import ClientDisconnect

from backspan.errors import InputError
from backspan.server.auth import access
from backspan.server.auth.browser_guard import BrowserGuard
from backspan.server.background import repeating
from backspan.server.dashboard import add_dashboard
from backspan.server.history import routes as history_routes
from backspan.server.jobs import routes as job_routes
from backspan.server.jobs import worker_routes
from backspan.server.jobs.attempts import expire_leases
from backspan.server.runs import report_routes, timeline_routes
from backspan.server.runs import routes as run_routes
from backspan.server.runs.ingest import ingest_waiting
from backspan.server.services import Services, Shared
from backspan.version import __version__

_service = APIRouter(tags=["service"])


@_service.get("/health")
def health(services: Shared) -> dict[str, str]:
    with services.database.read() as session:
        session.execute(select(1))
    return {"status": "ok", "version": __version__}


def create_api() -> FastAPI:
    """The routes alone, which is enough to describe them."""
    app = FastAPIOffline(
        title="Backspan",
        version=__version__,
        docs_url="/api/docs",
        redoc_url=None,
        openapi_url="/api/openapi.json",
        static_url="/api/docs-assets",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
    )
    for router in (
        run_routes.router,
        report_routes.router,
        timeline_routes.router,
        history_routes.router,
        job_routes.reading,
        job_routes.submitting,
        worker_routes.router,
        access.router,
        _service,
    ):
        app.include_router(router, prefix="/api/v1")
    for kind in (InputError, RequestValidationError, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _explain)
    return app


def create_app(services: Services) -> FastAPI:
    app = create_api()
    app.state.services = services
    app.add_middleware(BrowserGuard, services.settings)
    add_dashboard(app)
    return app


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    services: Services = app.state.services
    with (
        repeating(partial(ingest_waiting, services), 10, services.run_uploaded),
        repeating(lambda stop: expire_leases(services), min(services.settings.lease_s / 4, 2)),
    ):
        yield


def _explain(request: Request, error: Exception) -> JSONResponse:
    """Every error is one sentence in `detail`."""
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):
            return JSONResponse({"detail": "Send the body as JSON, with Content-Type: application/json."}, 415)
        causes = (
            f"{'.'.join(map(str, problem['loc'][1:])) or 'body'}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        return JSONResponse({"detail": "; ".join(causes).encode(errors="replace").decode()}, 422)
    if isinstance(error, OSError):
        status = 507 if error.errno in (errno.ENOSPC, errno.EDQUOT) else 500
        return JSONResponse({"detail": f"The server could not use its data folder: {error.strerror}."}, status)
    return JSONResponse({"detail": str(error) or "The upload was cut off."}, 400)
