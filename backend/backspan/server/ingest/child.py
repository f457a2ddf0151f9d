"""Runs the child processes that open uploads, so that a huge or hostile file cannot take the server down.

Each task gets a new process. It is forked from a launcher that has only imported the analysis, since those imports take
longer than reading most ranks. Python's own fork server would hand the server's environment to its children.
"""

import contextlib
import errno
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec

from backspan.model.given_peaks import PEAKS_VARIABLE
from backspan.server.ingest import messages

# Only these variables reach the child. The others may hold the server's credentials, which a job on this machine could
# read from the child.
_PASSED = ("PATH", "HOME", "LANG", "LC_", "LD_", "PYTHON", "OMP_", "OPENBLAS_", "MALLOC_", "ARROW_")
_LAUNCHER = "backspan.server.ingest.launcher"
_ENDING_S = 10


class Child:
    def __init__(self, connection: socket.socket, folder: Path) -> None:
        self._connection, self.folder = connection, folder
        self.returncode: int | None = None

    def wait(self, timeout_s: float | None = None) -> bool:
        """Return whether the child has ended."""
        if self.returncode is None:
            (poller := select.poll()).register(self._connection, select.POLLIN)
            if poller.poll(timeout_s and timeout_s * 1000):
                # With no answer, the process that watched the child was killed.
                self.returncode = -1
                with contextlib.suppress(OSError, ValueError):
                    self.returncode = int(self._connection.recv(16))
        return self.returncode is not None

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
        self.wait(_ENDING_S)

    def problem(self) -> str | None:
        """Return why the ended child failed, or None if it succeeded. Raise OSError if the disk was full."""
        if self.returncode == messages.DISK_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not self.returncode:
            refusal = self.folder / messages.REFUSAL
            return refusal.read_text("utf-8") if refusal.exists() else None
        cause = "was killed, perhaps for lack of memory" if self.returncode < 0 else "failed; see the server's log"
        return f"The process that read the file {cause}."


class Children:
    """Starts children. The launcher starts with the first, and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    @contextlib.contextmanager
    def start(self, order: messages.Order, folder: Path) -> Iterator[Child]:
        """Have a child carry out the order and leave its results in the folder. It does not outlive the block."""
        (folder / messages.ORDER).write_bytes(msgspec.json.encode(order))
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                ours.sendall(os.fsencode(folder) + b"\0")
                socket.send_fds(self._requests(), [b"."], [theirs.fileno()])
            child = Child(ours, folder)
            try:
                yield child
            finally:
                child.kill()

    def close(self) -> None:
        if self._launcher:
            (process, requests), self._launcher = self._launcher, None
            requests.close()
            process.kill()
            process.wait()

    def _requests(self) -> socket.socket:
        if self._launcher is None or self._launcher[0].poll() is not None:
            self.close()
            environment = {name: value for name, value in os.environ.items() if name.startswith(_PASSED)}
            if peaks := os.environ.get(PEAKS_VARIABLE):
                environment[PEAKS_VARIABLE] = str(Path(peaks).expanduser().absolute())
            # A process that forks must have no threads, and a report needs no linear algebra.
            environment |= {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
            # Arrow's own allocator reserves a gigabyte, which counts against an operator's limit on the data segment.
            environment.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-m", _LAUNCHER]
                process = subprocess.Popen(command, cwd="/", env=environment, stdin=theirs.fileno())
            self._launcher = process, ours
        return self._launcher[1]
