"""Turns every error into an HTTP status and one short sentence in `detail`."""

import errno
import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from backspan.daemon.chores import first_line
from backspan.errors import InputError
from backspan.server import errors
from backspan.server.storage.database import UNAVAILABLE, is_full

_log = logging.getLogger(__name__)
_STATUSES: dict[type[errors.RefusalError], int] = {
    errors.UnauthenticatedError: 401,
    errors.LoginFailedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.GoneError: 410,
    errors.TooLargeError: 413,
    errors.UnsupportedMediaError: 415,
    errors.RateLimitedError: 429,
    errors.UnavailableError: 503,
}
_MOST_CAUSES = 5
_LONGEST_PLACE = 40
_LONGEST_DETAIL = 1000


def explain_errors(app: FastAPI) -> None:
    # Starlette itself raises HTTPException, as for a method that a route does not have.
    from_framework = (HTTPException, RequestValidationError, ClientDisconnect)
    for kind in (*_STATUSES, InputError, *from_framework, OSError, *UNAVAILABLE):
        app.add_exception_handler(kind, _explain)


def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, errors.RefusalError):
        return _reply(_STATUSES[type(error)], str(error), _headers(error))
    if isinstance(error, HTTPException):
        return _reply(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):
            return _reply(415, "Send the body as JSON, with Content-Type: application/json.")
        return _invalid(error)
    if isinstance(error, OSError):
        _log.error("The server could not use its storage: %s", error)
        status = 507 if error.errno in (errno.ENOSPC, errno.EDQUOT) else 500
        return _reply(status, f"The server could not use its storage: {error.strerror}.")
    if isinstance(error, UNAVAILABLE):
        _log.error("The database is not available: %s", first_line(error))
        if is_full(error):
            return _reply(507, "The database's disk is full. Delete runs, or free some space.")
        return _reply(503, "The database is not available. Try again soon.", {"Retry-After": "2"})
    return _reply(400, str(error) or "The upload was cut off.")


def _headers(error: errors.RefusalError) -> dict[str, str]:
    if isinstance(error, errors.UnauthenticatedError):
        return {"WWW-Authenticate": "Bearer"}
    return {} if error.retry_after_s is None else {"Retry-After": str(error.retry_after_s)}


def _invalid(error: RequestValidationError) -> JSONResponse:
    """`problems` has each field's path apart from its message, so that a form can name the field by its label."""
    every = error.errors()
    problems: list[dict[str, Any]] = [
        {
            "field": [part if isinstance(part, int) else _cut(part, _LONGEST_PLACE) for part in problem["loc"][1:]],
            "message": _cut(problem["msg"].removeprefix("Value error, "), _LONGEST_DETAIL),
        }
        for problem in every[:_MOST_CAUSES]
    ]
    causes = [
        f"{_cut('.'.join(map(str, one['field'])), _LONGEST_PLACE) or 'body'}: {one['message']}" for one in problems
    ]
    more = len(every) - len(causes)
    detail = "; ".join(causes) + (f"; and {more:,} more" if more else "")
    return JSONResponse({"detail": _cut(detail, _LONGEST_DETAIL), "problems": problems}, 422)


def _cut(text: str, length: int) -> str:
    """Shorten the text by dropping its middle, which is where a message quotes its input."""
    text = text.encode(errors="replace").decode()
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"


def _reply(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": _cut(detail, _LONGEST_DETAIL)}, status, headers)
