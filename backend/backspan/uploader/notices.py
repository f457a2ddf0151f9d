"""Reports the uploader's errors. It uses `logging`, because a script may have turned `warnings` into exceptions."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

from backspan.capture.hooks.signal_handlers import came_from_handler
from backspan.errors import InputError

SAMPLE_LOST = "A sample was lost."
_log = logging.getLogger("backspan")
_counts: Counter[str] = Counter()


def warn(topic: str, message: str) -> None:
    """Log a warning, but only on the 1st, 10th, 100th and so on occurrence of its topic."""
    _counts[topic] += 1
    count = _counts[topic]
    if str(count).rstrip("0") == "1":
        _log.warning("Backspan: %s%s", message, f" (This has happened {count} times.)" if count > 1 else "")


def describe_error(error: Exception) -> str:
    """Return the first line of the error as a sentence, with its type if the error is an unexpected one."""
    text = str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
    return text.partition("\n")[0].rstrip(".") + ("" if text.endswith("?") else ".")


@contextlib.contextmanager
def harmless(consequence: str) -> Iterator[None]:
    """Log an exception of the block after the sentence `consequence`, so that it never reaches the training job."""
    try:
        yield
    except Exception as error:
        if came_from_handler(error):
            raise
        warn(consequence, f"{consequence} {describe_error(error)}")
        _log.debug("The cause:", exc_info=True)
