"""Shows on standard error how far the running captures have come."""

import contextlib
import os
import sys
import time
from collections.abc import Callable

from backspan.capture.progress import Progress
from backspan.launch.groups import Launch
from backspan.launch.progress_text import describe

# Where standard error is no terminal, a line is printed after this long, and then ever more rarely.
_FIRST_LINE_S = 5.0
_MOST_PAUSE_S = 60.0
_SAVE_CURSOR, _RESTORE_CURSOR, _ERASE_LINE = "\x1b7", "\x1b8", "\x1b[2K"

# Each gets every status, apart from the script's output, with which standard error mixes it.
listeners: list[Callable[[str], None]] = []


def say(text: str) -> None:
    from backspan.render.terminal.text import plain

    print(f"backspan: {plain(text)}", file=sys.stderr, flush=True)


class CaptureStatus:
    """A `Watcher`. The script writes straight to the terminal, so the status gets a bottom row that stays put."""

    def __init__(self, while_starting: Callable[[], None] = lambda: None) -> None:
        """`while_starting` is work for the time in which the script imports torch, and nothing is timed."""
        self._while_starting = while_starting
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        # The terminal's height, while its last row is reserved.
        self._rows = 0
        self._pause_s = self._next_line_s = 0.0

    def started(self, launches: list[Launch]) -> None:
        self._pause_s = _FIRST_LINE_S * len(launches) ** 2
        self._next_line_s = time.monotonic() + self._pause_s
        self.running(launches)
        self._while_starting()

    def running(self, launches: list[Launch]) -> None:
        for listener in listeners:
            listener(_status(launches))
        size = self._size()
        if size and size.lines > 2:
            self._draw(f"backspan: {_status(launches)}", size)
        elif time.monotonic() >= self._next_line_s:
            self._pause_s = min(2 * self._pause_s, _MOST_PAUSE_S)
            self._next_line_s = time.monotonic() + self._pause_s
            _write(f"backspan: {_status(launches)}\n")

    def ended(self) -> None:
        if self._rows:
            _write(f"{_SAVE_CURSOR}\x1b[r\x1b[{self._rows};1H{_ERASE_LINE}{_RESTORE_CURSOR}")
            self._rows = 0

    def _size(self) -> os.terminal_size | None:
        """Return None unless this process is in the foreground of a terminal."""
        with contextlib.suppress(OSError):
            if self._is_terminal and os.tcgetpgrp(2) == os.getpgrp():
                return os.get_terminal_size(2)
        return None

    def _draw(self, text: str, size: os.terminal_size) -> None:
        # Moving down and up again scrolls if the cursor is in the last row, and keeps its column.
        make_room = "\x1bD\x1bM" if size.lines != self._rows else ""
        self._rows = size.lines
        place = f"\x1b[1;{size.lines - 1}r\x1b[{size.lines};1H{_ERASE_LINE}"
        _write(f"{make_room}{_SAVE_CURSOR}{place}\x1b[0;2m{text[: size.columns - 1]}\x1b[0m{_RESTORE_CURSOR}")


def _status(launches: list[Launch]) -> str:
    # A process that takes turns cannot know how long the other will need.
    phrases = [(one.title, describe(Progress.read(one.folder), with_time=not one.request.baton)) for one in launches]
    return "; ".join(f"{title}: {phrase}" if title else phrase for title, phrase in sorted(phrases))


def _write(text: str) -> None:
    """Write at once, so that the script's output cannot fall inside an escape sequence."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode())
