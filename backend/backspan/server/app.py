"""Assembles the application."""

import contextlib
import gc
from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from backspan.server.alerts import routes as alert_routes
from backspan.server.auth import session_routes, team_routes, token_routes
from backspan.server.auth.browser_guard import BrowserGuard
from backspan.server.background import running_chores
from backspan.server.history import routes as history_routes
from backspan.server.jobs import attempt_routes
from backspan.server.jobs import routes as job_routes
from backspan.server.projects import routes as project_routes
from backspan.server.rerun import routes as rerun_routes
from backspan.server.runs import report_routes
from backspan.server.runs import routes as run_routes
from backspan.server.services import Services
from backspan.server.timelines import routes as timeline_routes
from backspan.server.watches import routes as watch_routes
from backspan.server.web import monitoring
from backspan.server.web.dashboard import add_dashboard
from backspan.server.web.errors import explain_errors
from backspan.server.web.proxies import BehindProxy
from backspan.server.what_if import routes as what_if_routes
from backspan.server.workers import routes as worker_routes
from backspan.version import __version__


def create_api() -> FastAPI:
    """Build the routes without any services, which is enough for the OpenAPI document."""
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
        what_if_routes.router,
        history_routes.router,
        job_routes.router,
        watch_routes.router,
        worker_routes.router,
        attempt_routes.router,
        rerun_routes.router,
        rerun_routes.worker_router,
        session_routes.router,
        team_routes.router,
        project_routes.router,
        token_routes.router,
        alert_routes.router,
        monitoring.health_router,
    ):
        app.include_router(router, prefix="/api/v1")
    app.include_router(monitoring.metrics_router)
    explain_errors(app)
    return app


def create_app(services: Services) -> FastAPI:
    app = create_api()
    app.state.services = services
    app.state.metrics = monitoring.new_registry(services.database)
    app.add_middleware(BrowserGuard, services.settings)
    app.add_middleware(monitoring.RequestMeter, app.state.metrics)
    app.add_middleware(BehindProxy, services.settings)
    add_dashboard(app, services.settings.root_path)
    return app


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    # A large report is millions of objects with no cycles, which the default threshold would make the garbage collector
    # scan again and again.
    gc.set_threshold(100_000)
    with running_chores(app.state.services):
        yield
