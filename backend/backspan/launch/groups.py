"""Runs a group of captured processes on this machine: one, or two that take turns."""

import contextlib
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from backspan.capture.processes.turns import announce_end
from backspan.capture.request import Outcome, Request
from backspan.capture.stopping.journal import Journal
from backspan.errors import InputError
from backspan.launch import commands, process_tree, written_files
from backspan.launch.memory import MemoryWatch

_WATCH_S = 0.25


@dataclass(frozen=True)
class Launch:
    """One process to run."""

    request: Request
    # An empty scratch folder, from which `Progress.read` reads.
    folder: Path
    working_folder: Path
    # Names the process for people, as in "pair 2, BASE". It is empty for a single process.
    title: str = ""
    # Variables that it gets unless the user has set them.
    defaults: Mapping[str, str] = field(default_factory=dict)


# Runs the processes at once, and returns their outcomes. When one with a baton ends, it must call `announce_end`.
RunGroup = Callable[[list[Launch]], list[Outcome]]


class Watcher(Protocol):
    def started(self, launches: list[Launch]) -> None: ...

    def running(self, launches: list[Launch]) -> None:
        """Called four times a second, beside the timed steps, so it must be quick."""

    def ended(self) -> None: ...


@dataclass
class LocalGroups:
    """A `RunGroup`. It must be called on the main thread, and ends all of this process's descendants after a group."""

    python: str | None = None
    stdout_to_stderr: bool = False
    watcher: Watcher | None = None
    environment: dict[str, str] = field(default_factory=commands.capture_environment)
    _interrupted: bool = field(default=False, init=False)

    def __call__(self, launches: list[Launch]) -> list[Outcome]:
        process_tree.adopt_orphans()
        watch = MemoryWatch()
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        with contextlib.ExitStack() as stack:
            try:
                processes = list(map(self._start, launches))
                # Ctrl-C reaches the script too, which then writes what it has.
                stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._note_interrupt))
                self._wait(launches, processes)
            except BaseException:
                process_tree.abort(launches[0].folder)
                raise
            process_tree.end_leftovers(launches[0].folder)
            for launch in launches:
                written_files.add_to_run(launch.folder)
        ends = zip(launches, processes, strict=True)
        outcomes = [watch.explained(commands.read_outcome(one.folder, process.returncode)) for one, process in ends]
        return [replace(one, ending="was interrupted") for one in outcomes] if self._interrupted else outcomes

    def _start(self, launch: Launch) -> "subprocess.Popen[bytes]":
        command = commands.capture_command(launch.request, launch.folder, self.python)
        Journal(launch.folder).begin(launch.working_folder)
        moved = {} if launch.working_folder == Path.cwd() else {"PWD": str(launch.working_folder)}
        try:
            return subprocess.Popen(
                command,
                cwd=launch.working_folder,
                env={**launch.defaults, **self.environment, **moved},
                stdout=sys.stderr if self.stdout_to_stderr else None,
            )
        except OSError as error:
            raise InputError(f"Cannot start {command[0]}: {error.strerror}.") from error

    def _wait(self, launches: list[Launch], processes: "list[subprocess.Popen[bytes]]") -> None:
        ended: queue.SimpleQueue[None] = queue.SimpleQueue()

        def wait_for(launch: Launch, process: "subprocess.Popen[bytes]") -> None:
            try:
                process.wait()
                if launch.request.baton:
                    announce_end(launch.request.baton)
            finally:
                ended.put(None)

        for pair in zip(launches, processes, strict=True):
            threading.Thread(target=wait_for, args=pair, daemon=True).start()
        try:
            if self.watcher:
                self.watcher.started(launches)
            left = len(processes)
            while left:
                try:
                    ended.get(timeout=_WATCH_S)
                    left -= 1
                except queue.Empty:
                    if self.watcher:
                        self.watcher.running(launches)
        finally:
            if self.watcher:
                self.watcher.ended()

    def _note_interrupt(self, number: int, frame: object) -> None:
        self._interrupted = True
