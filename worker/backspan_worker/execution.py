"""Runs an attempt's commands under a guardian, until they end or must be stopped."""

import json
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from backspan.capture.request import Outcome
from backspan.launch import commands
from backspan.remote.revision_jobs import Decision
from backspan.remote.worker_protocol import AttemptStatus, Claim, Result
from backspan_worker import guardian
from backspan_worker.lease import Lease

_LONGEST_ERROR = 50_000


class AttemptOver(Exception):
    """Ends the attempt early with this result."""

    def __init__(
        self, status: AttemptStatus, error: str | None = None, traceback: str | None = None, out_of_memory: bool = False
    ) -> None:
        self.result = Result(
            status=status, error=sendable(error), traceback=sendable(traceback), out_of_memory=out_of_memory
        )


def script_failure(outcome: Outcome, lack: str | None, claim: Claim, scratch: Path, where: str = "") -> AttemptOver:
    """`lack` is the message that says so if the script ran out of memory, and `where` names its variant."""
    missing = "ModuleNotFoundError" in outcome.message and claim.git_url is None
    hint = ". If it is your own, send its folder with `backspan submit --folder`." if missing else ""
    traceback = re.sub(rf"{re.escape(str(scratch))}/[^/\n]+/", "", outcome.traceback)
    return AttemptOver("failed", f"{where}: " * bool(where) + (lack or outcome.message + hint), traceback, bool(lack))


def refusal(message: str) -> AttemptOver:
    """End a comparison whose input is bad, where the command line would exit with 2."""
    over = AttemptOver("failed", message)
    over.result.decision = Decision(result="refused", message=(over.result.error or "").replace("\0", ""))
    return over


def sendable(text: str | None) -> str | None:
    """Shorten a huge message, and escape file names that are not UTF-8, which JSON cannot carry."""
    if not text:
        return None
    text = text.encode(errors="backslashreplace").decode()
    half = _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]}\n[The middle is left out]\n{text[-half:]}"


@dataclass
class Execution:
    scratch: Path
    lease: Lease
    stop: threading.Event
    timeout_s: float
    # The guardian's own environment. The job could read it, so it must hold no secrets.
    environment: dict[str, str] = field(default_factory=commands.capture_environment)
    started: float = field(default_factory=time.monotonic)

    def pause(self, seconds: float, *, is_timed: bool = True) -> None:
        """Sleep, and raise AttemptOver if the attempt was stopped or cancelled or, with `is_timed`, has timed out."""
        if self.stop.wait(seconds) or self.lease.lost:
            raise AttemptOver("returned", "The worker was stopped.")
        if self.lease.cancelled:
            raise AttemptOver("cancelled")
        if is_timed and time.monotonic() - self.started > self.timeout_s:
            raise AttemptOver("timed_out", f"The job ran past its timeout of {self.timeout_s:g} s.")

    def run(self, command: list[str], environment: dict[str, str], *, is_launcher: bool = False) -> int:
        """Run the command and return its exit status. None of its processes is left, however this ends.

        A launcher is a process of Backspan's own, which starts captured processes and ends them on SIGTERM.
        """
        (self.scratch / guardian.ENVIRONMENT).write_text(json.dumps(environment))
        returncode = self.scratch / guardian.RETURNCODE
        returncode.unlink(missing_ok=True)
        with subprocess.Popen(
            [sys.executable, "-m", guardian.__name__, str(self.scratch), *[guardian.LAUNCHER] * is_launcher, *command],
            cwd=self.scratch,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            assert process.stdout is not None
            reader = threading.Thread(target=self.lease.log.read_from, args=[process.stdout.fileno()], daemon=True)
            reader.start()
            try:
                while process.poll() is None:
                    self.pause(0.1)
            finally:
                process.terminate()
                process.wait()
                reader.join(5)
        if not returncode.exists():
            raise AttemptOver("failed", "The job's process could not be started or watched. See the log.")
        return int(returncode.read_text())
