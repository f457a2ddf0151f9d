"""Tells the user's files from those of libraries."""

import linecache
import os
import sysconfig
from pathlib import Path
from types import FrameType

import torch

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_BACKSPAN = Path(__file__).resolve().parents[1]
_NEVER = (Path(torch.__file__).resolve().parent, _BACKSPAN / "capture", _BACKSPAN / "cluster")
_STANDARD_LIBRARY = (Path(sysconfig.get_path("stdlib")).resolve(), Path(os.__file__).resolve().parent)
_API = _BACKSPAN / "api.py"


class UserFiles(dict[str, bool]):
    """Maps a code object's file name to whether it is the user's. A dict, since the tracer asks at every call."""

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._home = home
        # Read when first seen, so that an edit made during the run cannot shift the lines.
        self.texts: dict[str, str] = {}

    def __missing__(self, filename: str) -> bool:
        if self._could_be_users(filename) and (lines := linecache.getlines(filename)):
            self.texts[filename] = "".join(lines)
        self[filename] = filename in self.texts
        return self[filename]

    def innermost(self, frame: FrameType | None) -> FrameType | None:
        """The nearest frame, from this one outwards, that runs the user's code."""
        while frame is not None and not self[frame.f_code.co_filename]:
            frame = frame.f_back
        return frame

    def _could_be_users(self, filename: str) -> bool:
        if filename.startswith("<"):
            return filename.startswith("<ipython-input")
        path = Path(filename).resolve()
        if path == _API or any(path.is_relative_to(folder) for folder in _NEVER):
            return False
        if path.is_relative_to(self._home):
            # The target is the user's even where it is installed; an environment inside its folder is not.
            path = path.relative_to(self._home)
        elif any(path.is_relative_to(folder) for folder in _STANDARD_LIBRARY):
            return False
        return not any(part in _PACKAGE_FOLDERS or part.startswith("torchinductor_") for part in path.parts)
