"""Keeps other threads from beginning a save while the script is being stopped. Importable without torch.

A stop holds the training thread for some seconds. A timer, or a watchdog that sees no progress, would save meanwhile.
A save that has already begun must go on, though, or its files would not match each other.
"""

import os
import threading
import time
from typing import Literal

from backspan.capture.processes.polling import wait_until
from backspan.capture.stopping.journal import Journal
from backspan.capture.stopping.saves import STALL_S, is_log_name, is_text_name

FileChange = Literal["write", "truncate", "folder", "delete"]
# A save that the last step asked for has this long to touch its first file.
_GRACE_S = 1.0
_MAX_REMEMBERED = 4096


class SaveGate:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._pid, self._foreground = os.getpid(), threading.main_thread().ident
        # When each thread, and each folder, last took part in a save.
        self._active_s: dict[int | str, float] = {}
        self._made_folders: set[str] = set()
        self._older_threads: set[threading.Thread] = set()
        self._truncated_since_stop: set[str] = set()

    @property
    def is_foreground(self) -> bool:
        """Whether this is the main thread or, during a stop, the thread that carries it out."""
        return (os.getpid(), threading.get_ident()) == (self._pid, self._foreground)

    @property
    def has_recent_save(self) -> bool:
        """Whether a save may be under way, as far as the changes of files show."""
        return any(time.monotonic() - time_s < STALL_S for time_s in list(self._active_s.values()))

    def put_this_thread_in_front(self) -> None:
        self._pid, self._foreground = os.getpid(), threading.get_ident()
        self._older_threads = set(threading.enumerate())

    def before(self, change: FileChange, path: str) -> None:
        """Call this before a file is changed. It blocks for as long as a stop lasts if that would begin a save."""
        if is_log_name(path) or self._journal.is_incidental(path):
            return
        folder = path if change == "folder" else os.path.dirname(path)  # noqa: PTH120
        if (stopping_s := self._journal.stopping_for_s) is not None:
            is_late = stopping_s > _GRACE_S and not (self.is_foreground or self._is_active(folder))
            # A thread that rewrites one file over and over might never leave it whole.
            if is_late or (change == "truncate" and path in self._truncated_since_stop):
                self._block()
            elif change == "truncate":
                self._truncated_since_stop.add(path)
        # A status file that a thread rewrites every second says nothing about saves.
        if not is_text_name(path):
            self._note_activity(change, path, folder)

    def _is_active(self, folder: str) -> bool:
        """Return whether this thread is in the middle of a save, or has been given a part of another thread's."""
        may_help = folder in self._made_folders or threading.current_thread() not in self._older_threads
        times_s = (self._active_s.get(threading.get_native_id()), self._active_s.get(folder) if may_help else None)
        return any(time_s is not None and time.monotonic() - time_s < STALL_S for time_s in times_s)

    def _note_activity(self, change: FileChange, path: str, folder: str) -> None:
        if len(self._active_s) > _MAX_REMEMBERED:
            self._active_s.clear()
            self._made_folders.clear()
        if change == "folder":
            self._made_folders.add(folder)
        self._active_s[threading.get_native_id()] = time.monotonic()
        # The foreground's own saves are over when it stops. It may have made a folder for other threads to fill.
        if change == "folder" or not self.is_foreground:
            self._active_s[folder] = time.monotonic()
        if not self.is_foreground:
            self._journal.add_saver(path, has_deleted=change == "delete")

    def _block(self) -> None:
        self._journal.add_parked_thread()
        parent = os.getppid()
        wait_until(lambda: self._journal.stopping_for_s is None or os.getppid() != parent, interval_s=0.2)
        if os.getppid() != parent:
            # Nobody is left to kill this process.
            os._exit(0)
        self._truncated_since_stop.clear()
