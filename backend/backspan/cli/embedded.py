"""Runs the server and its local worker in one process."""

import asyncio
import contextlib
import errno
import logging
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import pydantic
import pydantic_settings
import uvicorn

from backspan.client import Client, ServerError
from backspan.errors import InputError
from backspan.owner_token import ensure_owner_token
from backspan.server.app import create_app
from backspan.server.services import Services, Tokens
from backspan.server.settings import Settings
from backspan_worker.local import LocalWorker


class _Server(uvicorn.Server):
    """The worker talks HTTP, so it starts after the server listens and stops before the server does."""

    after_start: Callable[[], None]
    before_stop: Callable[[], None]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.after_start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.to_thread(self.before_stop)
        await super().shutdown(sockets)


def run_service(
    host: str,
    port: int,
    overrides: dict[str, Any],
    *,
    with_worker: bool,
    when_ready: Callable[[Client, str], None] | None = None,
) -> None:
    """Serve until interrupted. `when_ready` runs on its own thread, with a client and the owner's link."""
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")
    try:
        settings = Settings(host=host, **overrides)
        tokens = Tokens(owner=ensure_owner_token(), worker=secrets.token_urlsafe(24))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"BACKSPAN_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from error
    except pydantic_settings.SettingsError as error:
        raise InputError('BACKSPAN_ALLOWED_HOSTS must be a JSON list, such as ["gpu-7"].') from error
    except OSError as error:
        raise InputError(f"Cannot keep the owner's token in {error.filename}: {error.strerror}.") from error

    with _listen(host, port) as listener, Services.open(settings, tokens) as services:
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{listener.getsockname()[1]}"
        # In the fragment, the token reaches the page but no log or proxy.
        link = f"{url}/#token={tokens.owner}"
        worker = LocalWorker(Client(url, tokens.worker))

        def announce() -> None:
            print(f"Backspan is at {link}\nData is kept in {settings.data_dir}. Press Ctrl-C to stop.", flush=True)
            if with_worker:
                worker.start()
            if when_ready:
                threading.Thread(target=use, args=[when_ready], daemon=True).start()

        def use(action: Callable[[Client, str], None]) -> None:
            try:
                action(Client(url, tokens.owner), link)
            except ServerError:
                if not server.should_exit:
                    raise

        config = uvicorn.Config(create_app(services), log_config=None, access_log=False, timeout_graceful_shutdown=5)
        server = _Server(config)
        server.after_start, server.before_stop = announce, worker.stop
        # uvicorn raises its signal again once it has stopped, and the database must still be closed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        hint = " Choose another with --port." if error.errno == errno.EADDRINUSE else ""
        raise InputError(
            f"Cannot listen on {host} port {port}: {str(error.strerror).partition(' (')[0]}.{hint}"
        ) from error
    # Accepted sockets inherit this. Without it each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
