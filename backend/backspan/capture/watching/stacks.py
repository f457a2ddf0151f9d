"""Reads where another thread's Python is."""

from __future__ import annotations

import gc
import linecache
import operator
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FrameType

from backspan.capture.lines.sources import display_name
from backspan.capture.lines.user_code import UserFiles
from backspan.model.watch import CodePlace
from backspan.trends.observations import Activity, Stack, activity_of

_OWN_FOLDER = str(Path(__file__).parents[2])
_MOST_FRAMES, _MOST_PLACES, _LONGEST_SOURCE = 40, 20_000, 200
_call = operator.methodcaller("__call__")


def frame_of(thread: int) -> FrameType | None:
    """Python 3.11 can deadlock if a collection starts inside `_current_frames`, so the collector is off for that call.

    One `map` makes all the calls, which leaves no moment for another thread to see it off.
    """
    if not gc.isenabled():
        return sys._current_frames().get(thread)
    was_on, _, frames, _ = list(map(_call, (gc.isenabled, gc.disable, sys._current_frames, gc.enable)))
    if not was_on:
        gc.disable()
    frame: FrameType | None = frames.get(thread)
    # The dictionary holds this very frame, so it would be a cycle that keeps the program's frames alive.
    frames.clear()
    return frame


class StackReader:
    def __init__(self, files: UserFiles, root: Path) -> None:
        """The program's own files are named relative to `root`."""
        self._files, self._root = files, root
        self._places: dict[tuple[str, int, str], CodePlace] = {}
        self._activities: dict[str, Activity | None] = {}

    def sample(self, frame: FrameType | None) -> Stack:
        lines: list[CodePlace] = []
        activity: Activity | None = None
        files, is_innermost = self._files, True
        while frame is not None:
            code = frame.f_code
            if (file := files[code.co_filename]) is not None:
                if (line := frame.f_lineno or 0) not in file.forwarding_lines:
                    lines.append(self._place_in(code, line))
            elif found := self._activity(code.co_filename):
                # DDP calls the model, and an optimizer may call a closure, which are no part of their work.
                is_around = (found == "collective" and not is_innermost) or (found == "optimizer" and lines)
                activity = activity if is_around else found
            frame, is_innermost = frame.f_back, False
        return Stack(tuple(lines[: -_MOST_FRAMES - 1 : -1]), activity or "other")

    def whole(self, frames: Iterable[tuple[FrameType, int]]) -> list[CodePlace]:
        """Describe frames and their lines, outermost first, with those of libraries."""
        places = []
        for frame, line in frames:
            name = frame.f_code.co_filename
            if self._files[name] or not name.startswith((_OWN_FOLDER, "<frozen runpy")):
                places.append(self._place_in(frame.f_code, line or 0))
        return places if len(places) <= _MOST_FRAMES else places[: _MOST_FRAMES // 2] + places[-_MOST_FRAMES // 2 :]

    def place(self, filename: str, line: int, function: str) -> CodePlace:
        if (file := self._files[filename]) is None:
            return CodePlace(filename.rpartition("-packages/")[2], line, function, None, is_library=True)
        texts = file.text.split("\n")
        source = texts[line - 1].strip() if 0 < line <= len(texts) else linecache.getline(filename, line).strip()
        # A line that is cut could leave part of a secret that masking would no longer recognise.
        shown = source if len(source) <= _LONGEST_SOURCE else None
        return CodePlace(display_name(filename, file, self._root), line, function, shown, bool(file.installed_as))

    def _place_in(self, code: CodeType, line: int) -> CodePlace:
        key = code.co_filename, line, code.co_name
        if key not in self._places:
            if len(self._places) > _MOST_PLACES:
                self._places.clear()
            self._places[key] = self.place(*key)
        return self._places[key]

    def _activity(self, filename: str) -> Activity | None:
        if filename not in self._activities:
            self._activities[filename] = activity_of(filename)
        return self._activities[filename]
