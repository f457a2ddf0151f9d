"""Routes to sign in and out, and to ask who the caller is."""

from datetime import timedelta

from fastapi import Request, Response

from backspan.server.auth import accounts, schemas, sessions
from backspan.server.auth.access import CallerDep, needs, router_for
from backspan.server.auth.identity import COOKIE
from backspan.server.projects.lookup import DEFAULT_PROJECT
from backspan.server.services import Services
from backspan.server.web.dependencies import ServicesDep

router = router_for("access")


@router.get("/me", openapi_extra=needs())
def get_me(services: ServicesDep, caller: CallerDep) -> schemas.Me:
    """Return who the caller is and what they may do."""
    return schemas.Me(
        via=caller.via,
        name=caller.name,
        everywhere=sorted(caller.everywhere),
        by_project={name: sorted(held) for name, held in caller.by_project.items()},
        default_project=caller.project or DEFAULT_PROJECT,
        is_open=services.settings.is_open,
        has_users=accounts.has_users(services.database),
        has_owner_token=services.tokens.owner is not None,
    )


@router.post("/login", status_code=204, openapi_extra=needs())
def log_in(services: ServicesDep, request: Request, response: Response, credentials: schemas.Credentials) -> None:
    """Start a browser's session."""
    _set_cookie(services, request, response, sessions.log_in(services, credentials, _address(request)))


@router.post("/logout", status_code=204, openapi_extra=needs())
def log_out(services: ServicesDep, request: Request, response: Response) -> None:
    if secret := request.cookies.get(COOKIE):
        sessions.log_out(services, secret)
    response.delete_cookie(COOKIE, path=services.settings.root_path or "/")


@router.put("/me/password", status_code=204, openapi_extra=needs("account"))
def change_password(
    services: ServicesDep, caller: CallerDep, request: Request, response: Response, change: schemas.PasswordChange
) -> None:
    """Change the caller's password, and end their other sessions."""
    _set_cookie(services, request, response, sessions.change_password(services, caller, change, _address(request)))


def _set_cookie(services: Services, request: Request, response: Response, secret: str) -> None:
    response.set_cookie(
        COOKIE,
        secret,
        max_age=int(timedelta(days=services.settings.session_days).total_seconds()),
        path=services.settings.root_path or "/",
        secure=request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="lax",
    )


def _address(request: Request) -> str:
    return request.client.host[:100] if request.client else "unknown"
