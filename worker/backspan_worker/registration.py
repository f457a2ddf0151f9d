"""Keeps a worker registered with the server."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from backspan.daemon.chores import repeating, touch_health_file
from backspan.remote.client import ServerError
from backspan.remote.worker_client import WorkerClient
from backspan_worker.host import WorkerHost


@contextlib.contextmanager
def staying_registered(
    client: WorkerClient, host: WorkerHost, problem: Callable[[str | None], str | None] = lambda beacon: None
) -> Iterator[None]:
    """Renew the registration during the block, and sign off after it.

    `problem` returns why the worker cannot take jobs at the moment, or None. It is given the server's beacon.
    """
    due = 0.0
    beacon: str | None = None

    def renew(stop: threading.Event) -> None:
        nonlocal due, beacon
        if time.monotonic() >= due:
            # A server that is down does not renew its beacon, so that counts only after a reply.
            found, beacon = problem(beacon), None
            reply = client.register(host.id, host.facts(found))
            due, beacon = time.monotonic() + reply.lease_s / 5, reply.beacon
            if found is None:
                touch_health_file()

    try:
        with repeating(renew, 0.5, outages=(ServerError,)):
            yield
    finally:
        # If this fails, the server marks the worker offline when its registration expires.
        with contextlib.suppress(ServerError):
            client.sign_off(host.id)
