"""Runs a group of captured processes on this machine: one, or two that take turns."""

import contextlib
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from backspan.capture.processes.turns import announce_end
from backspan.capture.request import Outcome, Request
from backspan.capture.stopping.journal import Journal
from backspan.errors import InputError
from backspan.launch import commands, process_tree, written_files
from backspan.launch.memory import MemoryWatch

WATCH_S = 0.25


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
        try:
            returncodes = self._run(launches)
        except BaseException:
            process_tree.abort(launches[0].folder)
            raise
        folders = [one.folder for one in launches]
        with self._noting_interrupts():
            outcomes = list(map(watch.rescued, map(commands.read_outcome, folders, returncodes), folders))
            for folder in folders:
                written_files.add_to_run(folder)
        return [
            replace(one, ending="was interrupted") if self._interrupted else watch.explained(one) for one in outcomes
        ]

    def _run(self, launches: list[Launch]) -> list[int]:
        """Return the exit statuses, once nothing that the processes started is left."""
        processes = [self._spawn(self._prepare(one), one.working_folder, one.defaults) for one in launches]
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
        with self._watching(launches):
            left = len(processes)
            while left:
                try:
                    ended.get(timeout=WATCH_S)
                    left -= 1
                except queue.Empty:
                    if self.watcher:
                        self.watcher.running(launches)
        with self._noting_interrupts():
            process_tree.end_leftovers(launches[0].folder)
        return [process.returncode for process in processes]

    def _prepare(self, launch: Launch) -> list[str]:
        """Fill the launch's folder, and return its command."""
        command = commands.capture_command(launch.request, launch.folder, self.python)
        Journal(launch.folder).begin(launch.working_folder)
        return command

    def _spawn(self, command: list[str], folder: Path, defaults: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        environment = {**defaults, **self.environment, **({} if folder == Path.cwd() else {"PWD": str(folder)})}
        try:
            return subprocess.Popen(
                command, cwd=folder, env=environment, stdout=sys.stderr if self.stdout_to_stderr else None
            )
        except OSError as error:
            raise InputError(f"Cannot start {command[0]}: {error.strerror}.") from error

    @contextlib.contextmanager
    def _watching(self, launches: list[Launch]) -> Iterator[None]:
        with self._noting_interrupts():
            try:
                if self.watcher:
                    self.watcher.started(launches)
                yield
            finally:
                if self.watcher:
                    self.watcher.ended()

    @contextlib.contextmanager
    def _noting_interrupts(self) -> Iterator[None]:
        """Ctrl-C reaches the script too, which then writes what it has."""
        earlier = signal.signal(signal.SIGINT, self._note_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, earlier)

    def _note_interrupt(self, number: int, frame: object) -> None:
        self._interrupted = True
