"""Sends ranks' reports to the server from a thread of its own, and keeps the requests that come back."""

from __future__ import annotations

import io
import threading
import time
from typing import TYPE_CHECKING

from backspan.masking.text import mask_source
from backspan.masking.watches import masked_report
from backspan.model.watch import CaptureRequest, RankReport
from backspan.trends.job import report_interval_s
from backspan.uploader.destination import Destination, address_of
from backspan.uploader.notices import describe_error, harmless, warn
from backspan.uploader.sender import import_client, new_client
from backspan.uploader.spool import WATCH_REPORT
from backspan.uploader.upload_queue import queue_for
from backspan.watching.folder import encode_report

if TYPE_CHECKING:
    from backspan.remote.client import Client

_LONGEST_BACKOFF_S = 8.0


class Reporter:
    """Only each rank's latest report is ever sent, since it holds all that the earlier ones did."""

    def __init__(self, destination: Destination, *, keep_source: bool) -> None:
        # Libraries are imported here, since an import on the other thread could meet a fork.
        import_client()
        mask_source("pass")
        # The live page of each key.
        self.links: dict[str, str] = {}
        self._destination, self._keep_source = destination, keep_source
        self._client: Client | None = None
        self._waiting: dict[tuple[str, int], RankReport] = {}
        self._requests: dict[str, CaptureRequest] = {}
        self._wake, self._stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._run, name="backspan-reporter", daemon=True).start()

    def publish(self, report: RankReport) -> None:
        self._waiting[report.key, report.status.rank] = report
        self._wake.set()

    def latest_request(self, key: str) -> CaptureRequest | None:
        return self._requests.get(key)

    def publish_last(self, report: RankReport) -> None:
        """Send a rank's last report through the spool, where it outlives this process if the server is away."""
        self._waiting.pop((report.key, report.status.rank), None)
        with harmless("The watch's last report will not be uploaded."):
            upload_queue = queue_for(self._destination)
            draft = upload_queue.draft(WATCH_REPORT)
            draft.file.write_bytes(self._encoded(report))
            upload_queue.enqueue(draft, {})

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def _encoded(self, report: RankReport) -> bytes:
        return encode_report(masked_report(report, keep_source=self._keep_source))

    def _run(self) -> None:
        backoff_s = 0.0
        while self._wake.wait() and not self._stopped.is_set():
            self._wake.clear()
            began_s, pause_s = time.monotonic(), 0.0
            try:
                for slot in list(self._waiting):
                    if report := self._waiting.pop(slot, None):
                        self._send(report)
                        pause_s = report_interval_s(report.world_size) - report_interval_s(1)
                backoff_s = 0.0
            except Exception as error:
                pause_s = backoff_s = min(2 * backoff_s or 1.0, _LONGEST_BACKOFF_S)
                pause_s = max(pause_s, getattr(error, "retry_after_s", None) or 0)
                warn(
                    f"upload {getattr(error, 'status', None)}",
                    f"Could not upload to {address_of(self._destination.server)}. {describe_error(error)} "
                    f"Training goes on, and samples wait in {self._destination.spool.folder}.",
                )
            self._stopped.wait(began_s + pause_s - time.monotonic())
        if self._client:
            self._client.close()

    def _send(self, report: RankReport) -> None:
        self._client = self._client or new_client(self._destination)
        reply = self._client.send_watch_report(io.BytesIO(self._encoded(report)), self._destination.project)
        self.links[report.key] = f"{self._client.url}/watches/{reply['id']}"
        if reply.get("request"):
            self._requests[report.key] = CaptureRequest(**reply["request"])
