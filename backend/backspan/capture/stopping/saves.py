"""Tells a file that is being saved from a log that stays open, and says how long to wait for it.

Importable without torch.
"""

import contextlib
import os
import re
import stat
import time
from dataclasses import dataclass
from pathlib import Path

from backspan.capture.stopping import processes
from backspan.capture.stopping.journal import History, Journal, Saver

# A save may compute or wait for a device between two writes. It is given up after this long with none.
STALL_S = 30.0
# The longest pause between two files of one save, unless the save has deleted something.
_BETWEEN_FILES_S = 10.0
# The limit for a file that was open before the steps began or is appended to, which is seldom a save.
_LASTING_STALL_S = 2.0
# Lines of text in a file that was opened during the steps are probably a log, and get this long in all.
_LINES_S = 5.0
_LOG_SUFFIXES = (".log", ".out", ".err", ".txt", ".csv", ".tsv", ".jsonl")
# These hold lines too, but half of one is useless.
_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".xml")
_LOG_NAME = re.compile(r"\.(log|lock)(\.[\d_-]+)?$|tfevents[^/]*$")
_TAIL_BYTES = 512


@dataclass(frozen=True)
class OpenFile:
    """A file that may be incomplete if its process is killed now."""

    path: str
    is_worth_waiting_for: bool
    # Says in words how long the file is waited for.
    bound: str


def is_log_name(path: str) -> bool:
    """Return whether this is surely no part of a save: a log, also a rotated one, or a lock."""
    return bool(_LOG_NAME.search(path))


def is_text_name(path: str) -> bool:
    return path.removesuffix(".tmp").endswith((*_LOG_SUFFIXES, *_DOCUMENT_SUFFIXES))


def note_lasting_files(journal: Journal, root: int) -> None:
    """Record which files the script already has open when the steps begin. They are probably logs."""
    for path in {path for pid in {os.getpid(), *processes.family(root)} for path in _regular_files(pid)}:
        journal.add("held", path)
    journal.add("steps")


class SaveMonitor:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._began_s = time.monotonic()
        # Each file's latest size and time stamp, and when they were first seen.
        self._states: dict[str, tuple[tuple[int, int], float]] = {}

    def open_files(self, pids: list[int]) -> list[OpenFile]:
        """Return the files that these processes are writing, except logs and incidental files."""
        opened = {pid: files for pid in pids if (files := _regular_files(pid))}
        if not opened:
            return []
        history = self._journal.read()
        found = []
        for pid, files in opened.items():
            for path, appends in files.items():
                with contextlib.suppress(OSError):
                    found.append(self._judge(path, appends, str(pid) in history.parked, history))
        return [file for file in found if file]

    def paused_saves(self) -> set[OpenFile]:
        """Return the last file of each living thread that may be between two files of a save."""
        history = self._journal.read()
        paused = (_pause_of(saver) for task, saver in history.savers.items() if processes.is_living_thread(task))
        return {file for file in paused if file.is_worth_waiting_for and not history.is_incidental(f"{file.path}/")}

    def _judge(self, path: str, appends: bool, is_parked: bool, history: History) -> OpenFile | None:
        status = Path(path).stat()
        if status.st_ctime_ns <= history.began_ns or history.is_incidental(path) or path.endswith(".lock"):
            return None
        is_lasting = appends or path in history.held
        is_document = path.endswith(_DOCUMENT_SUFFIXES) and not is_lasting and history.written.get(path, True)
        if not is_document and _holds_lines(path, status.st_size):
            is_log = is_lasting or is_parked
            is_early = time.monotonic() - self._began_s < _LINES_S
            return None if is_log else OpenFile(path, is_early, f"for {_LINES_S:.0f} s, as it looks like a log")
        # A parked process can still write from a thread of a native library.
        is_unlikely = is_parked or appends or (is_lasting and not history.written.get(path))
        stalled_s = self._unchanged_s(path, status, since_its_stamp=is_unlikely)
        limit_s = _LASTING_STALL_S if is_unlikely else STALL_S
        return OpenFile(path, stalled_s < limit_s, f"until {limit_s:.0f} s pass with no write")

    def _unchanged_s(self, path: str, status: os.stat_result, *, since_its_stamp: bool) -> float:
        """Return how long the file has not changed. This is observed, since a file server's clock may differ."""
        state, now_s = (status.st_size, status.st_mtime_ns), time.monotonic()
        if path not in self._states:
            self._states[path] = state, now_s - (max(time.time() - status.st_mtime, 0) if since_its_stamp else 0)
        elif self._states[path][0] != state:
            self._states[path] = state, now_s
        return now_s - self._states[path][1]


def _pause_of(saver: Saver) -> OpenFile:
    # What was deleted is probably the old checkpoint, so the new one deserves a longer wait.
    limit_s, epoch_s = STALL_S if saver.has_deleted else _BETWEEN_FILES_S, saver.epoch_s
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := Path(saver.path).stat()).st_mode):
            epoch_s = max(epoch_s, status.st_mtime)
    return OpenFile(saver.path, time.time() - epoch_s < limit_s, f"until {limit_s:.0f} s pass with no further file")


def _regular_files(pid: int) -> dict[str, bool]:
    """Map each file that is being written to whether it is appended to. Devices and deleted files are left out."""
    found = {}
    for path, appends in processes.files_being_written(pid).items():
        with contextlib.suppress(OSError):
            if stat.S_ISREG(Path(path).stat().st_mode):
                found[path] = appends
    return found


def _holds_lines(path: str, size: int) -> bool:
    """Return whether the file looks like a log. A buffered one may be empty or end mid-line, so names count too."""
    with Path(path).open("rb") as file:
        file.seek(max(size - _TAIL_BYTES, 0))
        tail = file.read(_TAIL_BYTES)
    # The tail may begin within a character, of up to four bytes.
    is_text = b"\0" not in tail and tail.decode(errors="replace").count("\ufffd") < 4
    # A progress bar writes carriage returns and no newline.
    return is_text and (tail.endswith(b"\n") or b"\r" in tail or path.endswith(_LOG_SUFFIXES))
