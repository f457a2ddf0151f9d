"""The HTTP client of the CLI and the workers."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

from backspan.errors import InputError
from backspan.hosts import is_loopback
from backspan.owner_token import read_owner_token


class ServerError(InputError):
    """The server refused a request, or with no `status` could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status is None or self.status == 429 or self.status >= 500


class Client:
    def __init__(self, url: str, token: str | None = None) -> None:
        """With no token, the owner's is used, but it is never sent to another machine."""
        url = (url if "://" in url else f"http://{url}").rstrip("/")
        # This one is shown, so it holds no password.
        self.url = re.sub(r"://[^/]*@", "://", url)
        try:
            local = is_loopback(httpx.URL(url).host)
        except httpx.InvalidURL as error:
            raise InputError(f"{self.url!r} is not a server's address: {error}.") from error
        token = token or (read_owner_token() if local else None)
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("The token holds characters that no token has.")
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(60, connect=10),
            trust_env=not local,
        )

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise ServerError(f"Cannot reach {self.url} ({error}). Is `backspan serve` running there?") from error
        except UnicodeEncodeError as error:
            raise InputError(
                f"A name or argument is not valid UTF-8: {error.object[max(error.start - 30, 0) :][:60]!a}"
            ) from error
        if not reply.is_success:
            raise ServerError(_reason(reply), reply.status_code)
        return reply

    def get(self, path: str, **params: Any) -> Any:
        return self._json(self.request("GET", path, params=params))

    def post(self, path: str, body: object = None) -> Any:
        return self._json(self.request("POST", path, json=body))

    def upload(self, path: str, file: Path, **options: Any) -> str:
        """Send a file as the raw body, and return the id of its run."""
        with file.open("rb") as content:
            return str(self._json(self.request("POST", path, content=content, **options))["id"])

    def wait_for_run(
        self, run_id: str, give_up: Callable[[], bool] = lambda: False, progress: Callable[[float], None] | None = None
    ) -> Any:
        """Return the run once it is ready or has failed."""
        while (run := self.get(f"/runs/{run_id}"))["status"] not in ("ready", "failed") and not give_up():
            if progress and run.get("progress"):
                progress(run["progress"])
            time.sleep(0.2)
        return run

    def close(self) -> None:
        self._http.close()

    def _json(self, reply: httpx.Response) -> Any:
        try:
            return reply.json()
        except ValueError as error:
            raise ServerError(f"{self.url} does not answer like a Backspan server.", reply.status_code) from error


def _reason(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return f"The server answered {reply.status_code} {reply.reason_phrase}."
