"""The worker inside `backspan serve`: it needs no broker, and asks the server for queued jobs."""

import logging
import threading

from backspan.client import Client
from backspan_worker.supervisor import run_job

_log = logging.getLogger(__name__)
_POLL_S = 0.5


class LocalWorker:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="worker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End the running job's processes and hand it back to the queue."""
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(15)

    def _loop(self) -> None:
        while not self._stop.wait(_POLL_S):
            try:
                for job_id in self._client.get("/queue")[:1]:
                    run_job(self._client, job_id, self._stop)
            except Exception:
                _log.exception("The local worker failed and carries on")
