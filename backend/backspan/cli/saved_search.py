"""Keeps an unfinished bisection in the user's cache folder, so that the same command goes on with it."""

import contextlib
import hashlib
import platform
from pathlib import Path

import msgspec
import platformdirs

from backspan.capture.options import Target
from backspan.gate.history import History, Search
from backspan.gate.pairs import PairSettings


class SavedSearch:
    def __init__(self, history: History, target: Target, settings: PairSettings, python: str | None) -> None:
        # A script that git does not track is the same for all commits, and an edit to it changes the question.
        script = Path(target.source).read_bytes() if Path(target.source).is_file() else b""
        commits = history.good.commit, history.bad.commit
        question = platform.node(), Path.cwd(), commits, target, script, settings.options, settings.seed, python
        name = hashlib.sha256(repr(question).encode(errors="replace")).hexdigest()[:32]
        self._path = platformdirs.user_cache_path("backspan") / "bisect" / f"{name}.json"

    def load(self) -> Search:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Search)
        except (OSError, msgspec.MsgspecError):
            return Search()

    def save(self, search: Search) -> None:
        """The search goes on even if it cannot be saved."""
        with contextlib.suppress(OSError, UnicodeError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._path.with_suffix(".partial")
            partial.write_bytes(msgspec.json.encode(search))
            partial.replace(self._path)

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
