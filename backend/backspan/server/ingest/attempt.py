"""One attempt at a task: its lease, its scratch folder and its child process."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from backspan.daemon.chores import repeating
from backspan.server.ingest import messages
from backspan.server.ingest.lease import RankLease, RunLease
from backspan.server.storage.database import UNAVAILABLE

LOST_FILE = "The uploaded file is no longer in the server's storage. Send it again."
_RENEW_S = 0.5
_Lease = TypeVar("_Lease", RunLease, RankLease)


class StoppedError(Exception):
    """The service is stopping or the lease is lost, so the child was killed."""


@dataclass
class Attempt(Generic[_Lease]):
    lease: _Lease
    folder: Path
    stop: threading.Event

    @contextlib.contextmanager
    def renewing(self) -> Iterator[None]:
        began = time.monotonic()

        def renew(_: threading.Event) -> None:
            # Most ranks are read before the first renewal is due.
            if time.monotonic() - began >= _RENEW_S:
                self.lease.renew(self._progress())

        with repeating(renew, _RENEW_S, outages=UNAVAILABLE):
            yield

    def run(self, order: messages.Order, meanwhile: Callable[[], None] = lambda: None) -> str | None:
        """Have a child carry out the order, and return why it failed, if it did."""
        with self.lease.services.children.start(order, self.folder) as child:
            while not child.wait(0.05):
                if self.stop.is_set() or self.lease.is_lost:
                    raise StoppedError
                meanwhile()
        # A signal that is meant for the whole service can reach the child first.
        if child.returncode and (self.lease.is_lost or self.stop.wait(1)):
            raise StoppedError
        return child.problem()

    def keep(self, pattern: str) -> None:
        """Move the child's files of such names among the run's."""
        blobs = self.lease.services.blobs
        for file in sorted(self.folder.glob(pattern)):
            if self.stop.is_set() or self.lease.is_lost:
                raise StoppedError
            blobs.keep(file, blobs.of_run(self.lease.task.run_id, file.name))

    def _progress(self) -> float | None:
        with contextlib.suppress(FileNotFoundError):
            return float((self.folder / messages.PROGRESS).read_text())
        return None
