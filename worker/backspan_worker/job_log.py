"""Holds a job's output until the server has it."""

import codecs
import os
import threading

_HEAD_CHARS = 2_000_000
_TAIL_CHARS = 100_000


class JobLog:
    """Keeps the beginning and the end of a log that is too long, since the error is usually last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsent = ""
        self._sent = 0
        self._tail = ""
        self._beyond_head = 0

    def read_from(self, descriptor: int) -> None:
        """Take in a pipe's output until it closes."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := os.read(descriptor, 1 << 16):
            self.add(decoder.decode(chunk).replace("\0", "\ufffd"))

    def close(self) -> None:
        with self._lock:
            if left_out := self._beyond_head - len(self._tail):
                self._unsent += f"[{left_out:,} characters were left out]\n"
            self._unsent += self._tail
            self._tail, self._beyond_head = "", 0

    def unsent(self) -> tuple[int, str]:
        """The number of characters that the server has, and those that follow."""
        with self._lock:
            return self._sent, self._unsent

    def acknowledge(self, count: int) -> None:
        with self._lock:
            self._sent += count
            self._unsent = self._unsent[count:]

    def add(self, text: str) -> None:
        with self._lock:
            room = 0 if self._beyond_head else _HEAD_CHARS - self._sent - len(self._unsent)
            self._unsent += text[:room]
            if beyond := text[room:]:
                if not self._beyond_head:
                    self._unsent += "\n[The log is too long to follow. Its end will be shown when the job ends.]\n"
                self._beyond_head += len(beyond)
                self._tail = (self._tail + beyond)[-_TAIL_CHARS:]
