"""Permissions. A router names the one that all its routes need."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from backspan.job_code import MAX_CODE_BYTES
from backspan.server.services import services_of

Role = Literal["owner", "worker"]
# A job's archive, in base64, is the largest JSON body.
_MAX_JSON_BYTES = MAX_CODE_BYTES * 3 // 2
_BEARER = HTTPBearer(auto_error=False, description="The token that `backspan serve` prints.")


def role_of(request: Request) -> Role | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    tokens = services_of(request).tokens
    known: dict[Role, str] = {"owner": tokens.owner, "worker": tokens.worker}
    matches = (role for role, secret in known.items() if hmac.compare_digest(token.encode(), secret.encode()))
    return next(matches, None) if scheme.lower() == "bearer" else None


def member(request: Request) -> bool:
    """Reading, uploading and editing runs."""
    return services_of(request).settings.is_open or role_of(request) is not None


def owner(request: Request) -> bool:
    """Running code."""
    return role_of(request) == "owner"


def worker(request: Request) -> bool:
    return role_of(request) == "worker"


def router_for(permitted: Callable[[Request], bool], tag: str) -> APIRouter:
    """The check comes before the body is read. A dependency would run after FastAPI has read and parsed it."""

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                if not permitted(request):
                    raise _refusal(request, permitted)
                if self.body_field and int(request.headers.get("content-length", 0)) > _MAX_JSON_BYTES:
                    raise HTTPException(413, f"The request is over {_MAX_JSON_BYTES >> 20} MiB.")
                return await handle(request)

            return guarded

    return APIRouter(route_class=GuardedRoute, tags=[tag], dependencies=[Depends(_BEARER)])


def _refusal(request: Request, permitted: Callable[[Request], bool]) -> HTTPException:
    if role_of(request):
        return HTTPException(403, f"This needs the {permitted.__name__}'s token.")
    cause = "The token is not valid." if "authorization" in request.headers else "This needs a token."
    advice = "Use the one that `backspan serve` prints, with --token or as `Authorization: Bearer TOKEN`."
    return HTTPException(401, f"{cause} {advice}", {"WWW-Authenticate": "Bearer"})


class Access(BaseModel):
    can_read: bool
    can_submit: bool


router = APIRouter(tags=["service"], dependencies=[Depends(_BEARER)])


@router.get("/access")
def get_access(request: Request) -> Access:
    """What the caller's token, or the lack of one, allows."""
    return Access(can_read=member(request), can_submit=owner(request))
