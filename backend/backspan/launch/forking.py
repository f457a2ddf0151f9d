"""Runs pairs of processes as forks of a server that has imported torch, which is most of a short capture's time."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from backspan.capture.processes.turns import forget_ends
from backspan.launch.fork_files import NEEDS_FRESH, ORDERS, REPLIES
from backspan.launch.groups import WATCH_S, Launch, LocalGroups

_SERVER = Path(__file__).with_name("fork_server.py")


@dataclass
class _Server:
    process: "subprocess.Popen[bytes]"
    orders: int
    replies: int
    defaults: Mapping[str, str]


@dataclass
class ForkingGroups(LocalGroups):
    """A `RunGroup` and a context manager. It starts fresh processes wherever a fork might run differently."""

    _can_fork: bool = field(default=sys.platform == "linux", init=False)
    _server: _Server | None = field(default=None, init=False)
    _cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, init=False)

    def __enter__(self) -> "ForkingGroups":
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_server()

    def _run(self, launches: list[Launch]) -> list[int]:
        # With no seed, forks would all draw the same random numbers.
        if self._can_fork and all(one.request.baton and one.request.seed is not None for one in launches):
            returncodes = self._run_forks(launches)
            if self._interrupted:
                return returncodes or [1] * len(launches)
            if returncodes and not any((one.folder / NEEDS_FRESH).exists() for one in launches):
                return returncodes
            self._can_fork = False
            for baton in filter(None, (one.request.baton for one in launches)):
                forget_ends(baton)
        self._stop_server()
        return super()._run(launches)

    def _run_forks(self, launches: list[Launch]) -> list[int] | None:
        """Return None if the server ended, as it does where it cannot fork."""
        order = [(self._prepare(one), str(one.working_folder)) for one in launches]
        if self._server and self._server.defaults != launches[0].defaults:
            self._stop_server()
        server = self._server = self._server or self._start_server(order[0][0][0], launches[0].defaults)
        os.write(server.orders, f"{json.dumps(order)}\n".encode())
        with self._watching(launches):
            while not select.select([server.replies], [], [], WATCH_S)[0]:
                if server.process.poll() is not None:
                    return None
                if self.watcher:
                    self.watcher.running(launches)
        return list(json.loads(os.read(server.replies, select.PIPE_BUF)))

    def _start_server(self, python: str, defaults: Mapping[str, str]) -> _Server:
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="backspan-")))
        pipes = []
        for name in (ORDERS, REPLIES):
            os.mkfifo(folder / name)
            pipes.append(os.open(folder / name, os.O_RDWR))
            self._cleanup.callback(os.close, pipes[-1])
        process = self._spawn([python, str(_SERVER), str(folder)], Path.cwd(), defaults)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return _Server(process, pipes[0], pipes[1], defaults)

    def _stop_server(self) -> None:
        self._server = None
        self._cleanup.close()
