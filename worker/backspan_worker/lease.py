"""Keeps an attempt alive: heartbeats renew its lease, carry its log and progress, and bring back the cancel flag."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from backspan.remote.client import ServerError
from backspan.remote.revision_jobs import Bisection
from backspan.remote.worker_client import WorkerClient
from backspan.remote.worker_protocol import Heartbeat
from backspan_worker.job_log import JobLog
from backspan_worker.tracking import Tracker

_BEAT_S = 0.75


class Lease:
    def __init__(self, client: WorkerClient, attempt: str, lease_s: float) -> None:
        self.log = JobLog()
        self.tracker = Tracker()
        self.bisection: Callable[[], Bisection | None] = lambda: None
        self.cancelled = False
        # True once the server has given up on this attempt, or has been unreachable for so long that it will.
        self.lost = False
        self._client = client
        self._attempt = attempt
        self._lease_s = lease_s
        self._renewed = time.monotonic()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Lease:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()
        self.log.close()
        while not self.lost and not self._beat():
            time.sleep(_BEAT_S)

    def _keep(self) -> None:
        while not self.lost and not self._done.wait(_BEAT_S):
            self._beat()

    def _beat(self) -> bool:
        offset, text = self.log.unsent()
        heartbeat = Heartbeat(log_offset=offset, log=text, progress=self.tracker.read(), bisection=self.bisection())
        try:
            reply = self._client.heartbeat(self._attempt, heartbeat)
        except ServerError as error:
            self.lost = not error.may_pass or time.monotonic() - self._renewed > self._lease_s
            return False
        self.log.acknowledge(len(text))
        self._renewed = time.monotonic()
        self.cancelled = reply.cancel
        return True
