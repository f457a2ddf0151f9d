"""Turns the exception that ended a script into an outcome. Importable without torch."""

import signal
import traceback
from pathlib import Path
from typing import Literal

from backspan.capture.request import Outcome

# Frames in these files would not be in the traceback of a script that is run by plain `python`.
_HIDDEN_FILES = (str(Path(__file__).parent), "<frozen runpy>", "<frozen importlib")


def is_interrupt(error: BaseException) -> bool:
    """Return whether Ctrl-C caused the error. torchrun turns that signal into an exception of its own."""
    return isinstance(error, KeyboardInterrupt) or getattr(error, "sigval", None) == signal.SIGINT


def ending_of(error: BaseException) -> Literal["ended", "failed", "interrupted"]:
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return "ended"
    return "interrupted" if is_interrupt(error) else "failed"


def outcome_of_exit(error: SystemExit) -> Outcome:
    if error.code in (None, 0):
        return Outcome("done")
    reason = f" with status {error.code}." if isinstance(error.code, int) else f": {error.code}"
    return Outcome("failed", f"The script exited{reason}")


def outcome_of_error(error: BaseException) -> Outcome:
    """Describe the script's error with the traceback that it would have without Backspan."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_HIDDEN_FILES)]
        link = link.__cause__ or link.__context__
    headline = f"{type(error).__name__}: {error}".splitlines()[0]
    return Outcome("failed", f"The script raised {headline}", "".join(summary.format()))
