"""The thread that uploads spool entries, and retries with exponential backoff while the server is unavailable.

Retry libraries such as tenacity repeat one call until it succeeds. Here one backoff covers a whole queue: a failed
entry moves to the back, and exit or a full spool cuts the wait short. A library could replace only the delay's formula.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import random
import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from backspan.uploader.destination import Destination, address_of
from backspan.uploader.notices import describe_error, harmless, warn
from backspan.uploader.spool import SpoolEntry

if TYPE_CHECKING:
    from backspan.remote.client import Client

_FIRST_DELAY_S = 1.0
_MAX_DELAY_S = 60.0
# The functions of `random` would draw from the generator that the training script uses.
_jitter = random.SystemRandom()

# The threads that are creating their HTTP client, which imports its transport. A fork waits for them, because a child
# that is forked during another thread's import would hang if it imported that module too.
_importing: set[int] = set()


def _wait_for_imports() -> None:
    deadline = time.monotonic() + 5
    while _importing and time.monotonic() < deadline:
        time.sleep(0.01)


os.register_at_fork(before=_wait_for_imports, after_in_child=_importing.clear)


def import_client() -> None:
    """Import the HTTP client on the training thread, and put the generator of `random` back afterwards.

    httpx imports rich, which draws a number from that generator. From another thread the draw could not be undone.
    """
    state = random.getstate()
    # The sender meets a missing library again, and reports it.
    with contextlib.suppress(ImportError):
        importlib.import_module("backspan.uploader.delivery")
    random.setstate(state)


def new_client(destination: Destination) -> Client:
    """Create a client on a background thread."""
    _importing.add(threading.get_ident())
    try:
        from backspan.remote.client import Client

        return Client(destination.server, destination.token, patience_s=0)
    finally:
        _importing.discard(threading.get_ident())


class Sender:
    def __init__(self, destination: Destination) -> None:
        import_client()
        self._destination = destination
        self._client: Client | None = None
        self._changed = threading.Condition()
        # An entry stays here while it is being sent.
        self._waiting: deque[SpoolEntry] = deque()
        self._over_limit_entry: SpoolEntry | None = None
        self._delay_s = _FIRST_DELAY_S
        self._backoff_until = 0.0
        # The end of a wait that the server asked for with Retry-After. Unlike the backoff, nothing cuts it short.
        self._retry_after_until = 0.0
        self._failed_attempt_began = 0.0
        threading.Thread(target=self._run, name="backspan-sender", daemon=True).start()

    def add(self, entry: SpoolEntry) -> None:
        with self._changed:
            self._waiting.append(entry)
            self._changed.notify_all()

    def add_over_limit(self, entry: SpoolEntry) -> None:
        """Give one attempt to an entry that the spool has no room for, and drop it if that fails.

        This way a full spool does not stop uploads to a working server. Only one such entry is held at a time.
        """
        with self._changed:
            if self._over_limit_entry is None:
                self._over_limit_entry, self._backoff_until = entry, 0.0
                self._waiting.appendleft(entry)
                self._changed.notify_all()
                return
        self._drop(entry)

    def flush(self, deadline: float) -> list[SpoolEntry]:
        """Send until an attempt fails or the time is up, and return what is left."""
        with self._changed:
            began, self._backoff_until = time.monotonic(), 0.0
            self._changed.notify_all()
            while self._waiting and self._failed_attempt_began < began and (left_s := deadline - time.monotonic()) > 0:
                if self._retry_after_until > deadline:
                    break
                self._backoff_until = 0.0
                self._changed.notify_all()
                self._changed.wait(min(left_s, 0.1))
            over_limit, left = self._over_limit_entry, list(self._waiting)
        if over_limit:
            self._drop(over_limit)
        return [entry for entry in left if not entry.is_gone]

    def _run(self) -> None:
        while True:
            with self._changed:
                while (
                    wait_s := max(self._backoff_until, self._retry_after_until) - time.monotonic()
                ) > 0 or not self._waiting:
                    self._changed.wait(wait_s if self._waiting else None)
                entry, began = self._waiting[0], time.monotonic()
                is_over_limit = entry == self._over_limit_entry
            try:
                self._send(entry)
                failed = False
            except Exception as error:
                failed = True
                self._retry_after_until = time.monotonic() + (getattr(error, "retry_after_s", None) or 0)
                warn(
                    f"upload {getattr(error, 'status', None)}",
                    f"Could not upload to {address_of(self._destination.server)}. {describe_error(error)} "
                    f"Training goes on, and samples wait in {entry.folder.parent}.",
                )
                if is_over_limit:
                    self._drop(entry)
            with self._changed:
                self._waiting.remove(entry)
                if is_over_limit:
                    self._over_limit_entry = None
                elif failed:
                    # It goes to the back, so that a file which the server keeps failing on blocks no other.
                    self._waiting.append(entry)
                if failed:
                    self._failed_attempt_began = began
                    self._backoff_until = time.monotonic() + self._delay_s * _jitter.uniform(0.5, 1)
                self._delay_s = min(self._delay_s * 2, _MAX_DELAY_S) if failed else _FIRST_DELAY_S
                self._changed.notify_all()

    def _send(self, entry: SpoolEntry) -> None:
        """Upload the entry and remove it. Raise if the attempt failed and another one might succeed."""
        if entry.is_gone:
            return
        self._client = self._client or new_client(self._destination)
        from backspan.uploader.delivery import deliver, is_refusal

        try:
            deliver(self._client, entry, entry.metadata().params, lambda message: warn("alone", message))
        except Exception as error:
            if entry.is_gone:
                return
            if not is_refusal(error):
                raise
            warn("refused", f"A sample was refused, and is kept in {entry.folder}. {describe_error(error)}")
        else:
            with harmless("A sample was uploaded, but stays in the spool."):
                entry.remove()

    def _drop(self, entry: SpoolEntry) -> None:
        with harmless("The spool is over its limit."):
            entry.remove()
            warn_of_drop(self._destination)


def warn_of_drop(destination: Destination) -> None:
    warn(
        "dropped",
        f"A sample was dropped: {destination.spool.folder} is at its limit of {destination.spool_limit_bytes:,.0f} "
        "bytes (BACKSPAN_SPOOL_MAX_BYTES). `backspan push` on that folder empties it.",
    )
