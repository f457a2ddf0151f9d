"""Shows a job's log and progress on standard error."""

import shutil
import sys
from typing import Any

from backspan.remote.job_progress import JobProgress
from backspan.render.terminal.text import plain

_ERASE_LINE = "\r\x1b[K"


class StatusLine:
    """A terminal gets one line below the log, which is rewritten. A file gets a line for each new stage."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._is_shown = False
        self._logged: str | None = None

    def __enter__(self) -> "StatusLine":
        return self

    def __exit__(self, *error: object) -> None:
        self._write("")

    def show(self, job: Any, new_log: str) -> None:
        self._write(new_log)
        if job["waiting"]:
            self._log_once(job["waiting"], f"Queued. {job['waiting']}")
        elif job["progress"] and not self._is_terminal:
            self._log_once(JobProgress(**job["progress"]).activity(), job["progress_text"])
        elif job["progress"]:
            # A line that wraps could not be erased.
            self._write(_ERASE_LINE + plain(job["progress_text"])[: shutil.get_terminal_size().columns - 1])
            self._is_shown = True

    def _log_once(self, key: str, text: str) -> None:
        if key != self._logged:
            self._logged = key
            self._write(f"{plain(text)}\n")

    def _write(self, text: str) -> None:
        print(_ERASE_LINE * self._is_shown + text, end="", file=sys.stderr, flush=True)
        self._is_shown = False
