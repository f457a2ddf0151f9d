"""The JSON document of a command that failed. docs/reports.md explains its keys."""

import contextlib
import json
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from backspan.errors import CommandError, FailureKind, InputError

_MESSAGE_CHARS = 2000
_TRACEBACK_CHARS = 6000
# A job's traceback arrives as text, and so does that of a DataLoader's worker, inside the error that repeats it.
_FRAME = re.compile(r'^[ |]+File "([^<"\n][^"\n]*)", line (\d+)', re.MULTILINE)
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[.\dt]*/")
# A revision's checkout is gone by the time that anyone reads of it.
_CHECKOUT = re.compile(r".*/\.backspan-[^/]+/")


@dataclass
class Failure:
    kind: FailureKind
    message: str
    # None in the summary of a watch, which is written before its script exits.
    exit_status: int | None
    file: str | None = None
    line: int | None = None
    traceback: str | None = None
    runs: list[str] = field(default_factory=list)


def failure_of(error: BaseException) -> Failure:
    """Describe the exception with which a command is about to exit."""
    if isinstance(error, CommandError):
        file, line = _raising_line(error.traceback)
        return Failure(error.kind, str(error), error.exit_status, file, line, error.traceback or None, error.runs)
    if isinstance(error, InputError):
        return Failure(error.kind, str(error), 2)
    if isinstance(error, KeyboardInterrupt):
        return Failure("interrupted", "Interrupted by Ctrl-C.", 130)
    if not isinstance(error, SystemExit):
        return Failure("internal", f"Backspan itself failed with {type(error).__name__}: {error}", 1)
    status = error.code if isinstance(error.code, int) else 1
    if status > 128:
        cause = "Ctrl-C" if status == 130 else f"signal {status - 128}"
        return Failure("interrupted", f"Interrupted by {cause}.", status)
    # Typer exits while it handles the parser's error, whose class is public only in some of its versions.
    if describe := getattr(error.__context__, "format_message", None):
        return Failure("usage", describe(), status)
    return Failure("internal", f"The command exited with status {status}. Standard error says why.", status)


def print_failure(failure: Failure) -> None:
    message, traceback = failure.message, failure.traceback
    if len(message) > _MESSAGE_CHARS:
        message = f"{message[:_MESSAGE_CHARS]}…"
    if traceback and len(traceback) > _TRACEBACK_CHARS:
        traceback = f"{traceback[: _TRACEBACK_CHARS // 2]}\n…\n{traceback[-_TRACEBACK_CHARS // 2 :]}"
    document = {"error": vars(replace(failure, message=message, traceback=traceback))}
    with contextlib.suppress(OSError):
        # A file name that is not UTF-8 loses its odd bytes, which JSON cannot hold.
        sys.stdout.buffer.write(json.dumps(document, ensure_ascii=False).encode(errors="replace") + b"\n")
        sys.stdout.flush()


def _raising_line(traceback: str) -> tuple[str | None, int | None]:
    """Return the innermost frame of the user's own code, or else the innermost of all."""
    frames = _FRAME.findall(traceback)
    if not frames:
        return None, None
    file, line = ([frame for frame in frames if not _LIBRARY.search(frame[0])] or frames)[-1]
    return _CHECKOUT.sub("", file).removeprefix(f"{Path.cwd()}/"), int(line)
