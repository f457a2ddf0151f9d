"""Patches the launcher so that each rank of torchrun or mp.spawn gets a capture. Importable without torch."""

from __future__ import annotations

import _thread
import contextlib
import functools
import operator
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType
from typing import Any

from backspan.capture.hooks import threads
from backspan.capture.processes.barrier import PARKED, rank_folders
from backspan.capture.processes.polling import wait_until
from backspan.capture.progress import FIRST_RANK
from backspan.capture.request import Outcome

_BOOT = Path(__file__).parents[1] / "boot.py"
# The modules whose subprocesses are ranks.
_LAUNCHERS = ("torch.distributed.elastic.multiprocessing.", "accelerate.commands.launch")
_SPAWN = "torch.multiprocessing.spawn"
_TIMEOUT_S = 30.0


class RankLaunches:
    """Only the latest launch counts: an earlier one failed and was restarted, or ended before it was measured."""

    def __init__(self, folder: Path, on_stop: Callable[[], None], *, ranks_unwind: bool, boot: Path = _BOOT) -> None:
        """`on_stop` is called once the capture has stopped the ranks.

        If the ranks unwind, it is called when the script has joined them. If they are parked instead, a background
        thread calls it too, since the launcher would wait for them for ever.
        """
        self._ranks_unwind = ranks_unwind
        self._folder, self._boot = folder, str(boot)
        self._on_stop = on_stop
        self._pid = os.getpid()
        self._launch: Path | None = None
        self._returncodes: dict[Path, Callable[[], int | None]] = {}

    def install(self) -> None:
        popen, start, join = subprocess.Popen.__init__, BaseProcess.start, BaseProcess.join

        @functools.wraps(popen)
        def popen_rank(process: Any, args: Any, *more: Any, **options: Any) -> None:
            is_launch = os.getpid() == self._pid and _caller(sys._getframe(1)).startswith(_LAUNCHERS)
            script = _script_position(args) if is_launch else None
            if script is None:
                return popen(process, args, *more, **options)
            variables = options.get("env") or os.environ
            own = self._register(int(variables.get("RANK", 0)), lambda: process.poll())
            own.mkdir()
            command = [*args[:script], self._boot, str(self._folder), str(own), *args[script:]]
            return popen(process, command, *more, **options)

        @functools.wraps(start)
        def start_rank(process: Any) -> None:
            if getattr(getattr(process, "_target", None), "__module__", None) == _SPAWN and os.getpid() == self._pid:
                function, index, *rest = process._args
                own = self._register(index, lambda: process.exitcode)
                run = functools.partial(_RunSpawned(self._boot), str(self._folder), str(own), function)
                process._args = (run, index, *rest)
            start(process)

        @functools.wraps(join)
        def join_rank(process: Any, timeout: float | None = None) -> None:
            join(process, timeout)
            if _caller(sys._getframe(1)) == _SPAWN and self.were_stopped:
                self.wait(to_the_end=True)
                self._on_stop()

        subprocess.Popen.__init__ = popen_rank  # type: ignore[method-assign, assignment]
        BaseProcess.start = start_rank  # type: ignore[method-assign, assignment]
        BaseProcess.join = join_rank  # type: ignore[method-assign, assignment]

    @property
    def ranks(self) -> list[Path]:
        """The ranks' folders. A spawned process makes its own, and only if it joins a process group."""
        return rank_folders(self._launch) if self._launch else []

    @property
    def were_stopped(self) -> bool:
        outcomes = [Outcome.read(rank) for rank in self.ranks]
        return all(outcomes) and any(outcome and outcome.ending == "was stopped" for outcome in outcomes)

    def first_killed(self) -> int | None:
        """Return the index of a process of the latest launch that SIGKILL ended, even if it never became a rank."""
        latest = (rank for rank in self._returncodes if rank.parent == self._launch)
        return next((int(rank.name) for rank in latest if self.returncode(rank) == -signal.SIGKILL), None)

    def returncode(self, rank: Path) -> int | None:
        return self._returncodes[rank]()

    def wait(self, *, to_the_end: bool = False) -> None:
        wait_until(
            lambda: all((rank / PARKED).exists() or self.returncode(rank) is not None for rank in self.ranks),
            float("inf") if to_the_end else _TIMEOUT_S,
            0.02,
        )

    def _stop_with_the_ranks(self) -> None:
        wait_until(lambda: self.were_stopped, interval_s=0.1)
        self.wait(to_the_end=True)
        self._on_stop()

    def _register(self, index: int, returncode: Callable[[], int | None]) -> Path:
        """Return the folder for a rank that is about to start. An index that was used before begins a new launch."""
        # A fork must not inherit a running profiler.
        for callback in list(threads.before_start):
            callback()
        if self._launch is None and not self._ranks_unwind:
            # The script cannot see or join a thread that `_thread` starts.
            _thread.start_new_thread(self._stop_with_the_ranks, ())
        if self._launch is None or self._launch / str(index) in self._returncodes:
            self._launch = Path(tempfile.mkdtemp(prefix="launch-", dir=self._folder))
            # Launchers start their lowest rank first.
            with contextlib.suppress(OSError):
                (self._folder / FIRST_RANK).unlink(missing_ok=True)
                (self._folder / FIRST_RANK).symlink_to(Path(self._launch.name, str(index)))
        self._returncodes[self._launch / str(index)] = returncode
        return self._launch / str(index)


def _caller(frame: FrameType) -> str:
    """Return the name of the nearest calling module, skipping those that only start processes."""
    while frame.f_globals.get("__name__") in ("subprocess", "psutil") and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _script_position(command: Any) -> int | None:
    """Return the index of the script or `-m` in a command that runs Python, directly or through numactl."""
    words = [] if isinstance(command, str | bytes) else list(map(str, command))
    python = next((at for at, word in enumerate(words) if Path(word).name.startswith("python")), len(words))
    if python and Path(words[0]).name != "numactl":
        return None
    script = python + 1 + (words[python + 1 : python + 2] == ["-u"])
    return script if script < len(words) and (words[script] == "-m" or not words[script].startswith("-")) else None


@dataclass
class _Boot:
    """Unpickles as the globals of a boot.py."""

    path: str

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (self.path,)


@dataclass
class _RunSpawned:
    """Calls `boot.run_spawned`, and unpickles as that function in an interpreter that cannot import Backspan."""

    boot: str

    def __call__(self, *args: Any) -> None:
        runpy.run_path(self.boot)["run_spawned"](*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (_Boot(self.boot), "run_spawned")
