"""Repeats a chore on a thread for as long as the server runs."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def repeating(
    chore: Callable[[threading.Event], None], every_s: float, wake: threading.Event | None = None
) -> Iterator[None]:
    """The chore gets an event that is set when it should stop. Setting `wake` runs it without waiting."""
    stop = threading.Event()
    nudge = wake or threading.Event()

    def loop() -> None:
        while not stop.is_set():
            try:
                chore(stop)
            except Exception:
                _log.exception("A background task failed and will be tried again")
            nudge.wait(every_s)
            nudge.clear()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        nudge.set()
        thread.join()
