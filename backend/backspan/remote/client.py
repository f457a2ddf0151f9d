"""The HTTP client of the CLI and the workers."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import IO, Any

import httpx
from socksio import SOCKSError
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_before_delay

from backspan.errors import InputError
from backspan.remote.hosts import is_loopback
from backspan.remote.http_proxy import proxy_for
from backspan.remote.owner_token import is_another_accounts_port, read_owner_token

_LONGEST_WAIT_S = 3600


class ServerError(InputError):
    """The server refused a request, or could not be reached, in which case `status` is None."""

    kind = "server"

    def __init__(self, message: str, status: int | None = None, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.status = status

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status is None or self.status == 429 or self.status >= 500


class _AnothersPortError(Exception):
    """Another account listens on the port, and would receive the owner's token."""


class Client:
    def __init__(
        self, url: str, token: str | None = None, *, patience_s: float = 60, is_anonymous: bool = False
    ) -> None:
        """With no token, use the owner's, but never send that to another machine or another account's service.

        An anonymous client does not use the owner's token either.
        When the server asks for a retry with Retry-After, retry for up to `patience_s` in all.
        """
        self._patience_s = patience_s
        url = (url if "://" in url else f"http://{url}").rstrip("/")
        # This URL appears in messages, so any password is removed.
        self.url = re.sub(r"://[^/]*@", "://", url)
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InputError(f"{self.url!r} is not a server's address: {error}.") from error
        is_owner = not (token or is_anonymous) and is_loopback(address.host)
        self._owners_port = (address.port or 80) if is_owner else None
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("The token holds characters that no token has.")
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(60, connect=10),
            transport=httpx.HTTPTransport(proxy=proxy_for(address)),
        )

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request with httpx's `options`. A `content` must be a file, which is sent from its start."""
        # After a 503 the request may still have taken effect, so it is repeated only if that does no harm.
        is_idempotent = method != "POST" or "Idempotency-Key" in options.get("headers", {})

        def is_retried(error: BaseException) -> bool:
            if not isinstance(error, ServerError) or error.retry_after_s is None:
                return False
            return is_idempotent or error.status == 429

        retrying = Retrying(
            retry=retry_if_exception(is_retried),
            wait=lambda state: max(asked_wait_s(state), 0.5),
            stop=stop_before_delay(self._patience_s),
            reraise=True,
        )
        return retrying(self._request_once, method, path, **options)

    def _request_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Add the owner's token where that applies, checking the port for each new connection.

        The token is read each time, since a training job may start before the service and outlive it.
        """
        if (port := self._owners_port) is None:
            return self._send(method, path, **options)

        def check_port(event: str, _: object) -> None:
            if event.endswith("connect_tcp.started") and is_another_accounts_port(port):
                raise _AnothersPortError

        headers = options.pop("headers", None) or {}
        owners = {"Authorization": f"Bearer {token}"} if (token := read_owner_token()) else {}
        with contextlib.suppress(_AnothersPortError):
            return self._send(method, path, headers=headers | owners, extensions={"trace": check_port}, **options)
        # This connection must not be kept, or the next request would send the token over it unchecked.
        return self._send(method, path, headers=headers | {"Connection": "close"}, is_anothers=True, **options)

    def _send(
        self, method: str, path: str, *, into: Path | None = None, is_anothers: bool = False, **options: Any
    ) -> httpx.Response:
        if file := options.get("content"):
            file.seek(0)
        try:
            with self._http.stream(method, path, **options) as reply:
                if into and reply.is_success:
                    with into.open("wb") as saved:
                        saved.writelines(reply.iter_bytes())
                else:
                    reply.read()
        except (httpx.TransportError, SOCKSError) as error:
            raise ServerError(f"Cannot reach {self.url} ({error}). Is `backspan serve` running there?") from error
        except UnicodeEncodeError as error:
            raise InputError(
                f"A name or argument is not valid UTF-8: {error.object[max(error.start - 30, 0) :][:60]!a}"
            ) from error
        if not reply.is_success:
            is_withheld = is_anothers and reply.status_code == 401
            hint = " That port is another account's, so your own token was not sent to it." if is_withheld else ""
            raise ServerError(_reason(reply) + hint, reply.status_code, _retry_after_s(reply))
        return reply

    def get(self, path: str, **params: Any) -> Any:
        return self._json(self.request("GET", path, params=params))

    def post(self, path: str, body: object = None) -> Any:
        return self._json(self.request("POST", path, json=body))

    def upload(self, path: str, file: Path, **options: Any) -> str:
        """Send a file as the raw body, and return the id of its run."""
        with file.open("rb") as content:
            return str(self._json(self.request("POST", path, content=content, **options))["id"])

    def download(self, path: str, file: Path) -> None:
        """Save a reply's body without holding it in memory."""
        try:
            self.request("GET", path, into=file)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}. TMPDIR chooses the folder.") from error

    def send_watch_report(self, report: IO[bytes], project: str | None) -> Any:
        """Send a rank's report, which is JSON. The reply has the watch's `id`, and any `request` for a capture."""
        options = {"params": {"project": project} if project else {}, "headers": {"Content-Type": "application/json"}}
        return self._json(self.request("PUT", "/watch-reports", content=report, **options))

    def wait_for_run(
        self,
        run_id: str,
        give_up: Callable[[Any], bool] = lambda run: False,
        progress: Callable[[float], None] | None = None,
    ) -> Any:
        """Return the run once it is ready or has failed. If nothing is reading it, say why on standard error."""
        told = None
        while (run := self.get(f"/runs/{run_id}"))["status"] not in ("ready", "failed") and not give_up(run):
            if run.get("is_stalled") and run["waiting"] != told:
                told = run["waiting"]
                print(f"The run waits. {''.join(filter(str.isprintable, told))}", file=sys.stderr)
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


def asked_wait_s(state: RetryCallState) -> float:
    """Return the wait that the server asked for when it refused the last try, or 0."""
    error = state.outcome.exception() if state.outcome else None
    return (error.retry_after_s or 0) if isinstance(error, ServerError) else 0


def _retry_after_s(reply: httpx.Response) -> float | None:
    """Parse the Retry-After header, which is a number of seconds or a date."""
    text = reply.headers.get("retry-after", "").strip() if reply.status_code in (429, 503) else ""
    try:
        seconds = float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_WAIT_S)


def _reason(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return f"The server answered {reply.status_code} {reply.reason_phrase}."
