"""Follows an attempt's stages and processes, and estimates the time that it has left."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from backspan.capture.progress import FIRST_RANK, Progress
from backspan.remote.job_progress import JobProgress, WorkerStage


class Tracker:
    """The attempt's thread says what it does, and the lease's thread reads the progress."""

    def __init__(self) -> None:
        self._source: Callable[[], JobProgress | None] = lambda: None

    def enter(self, stage: WorkerStage) -> None:
        self.follow(lambda: JobProgress(stage=stage))

    def follow(self, source: Callable[[], JobProgress | None]) -> None:
        self._source = source

    def read(self) -> JobProgress | None:
        """Return None if the progress is not valid. The script can write to its files, and must not stop heartbeats."""
        try:
            return self._source()
        except (OSError, ValueError, TypeError, OverflowError, RecursionError):
            return None


@dataclass
class PlannedProcesses:
    """The repeats of a capture, which run one after another in one folder."""

    folder: Path
    count: int
    clock: Callable[[], float] = time.time
    _starts: list[float] = field(default_factory=list)

    def next_starts(self) -> None:
        (self.folder / FIRST_RANK).unlink(missing_ok=True)
        Progress("starting").write(self.folder)
        self._starts.append(self.clock())

    def progress(self) -> JobProgress:
        starts, own, is_one = list(self._starts), Progress.read(self.folder), self.count == 1
        return JobProgress(
            stage=own.stage,
            step=own.step,
            steps=own.steps,
            process=None if is_one else len(starts),
            processes=None if is_one else self.count,
            left_s=self._left_s(starts, own.ends_at),
        )

    def _left_s(self, starts: list[float], ends_at: float | None) -> float | None:
        """Expect a process to last as long as the earlier ones. The first has only its own estimate."""
        now, ended = self.clock(), len(starts) - 1
        if ended:
            each_s = (starts[-1] - starts[0]) / ended
        elif ends_at is not None:
            each_s = max(ends_at, now) - starts[0]
        else:
            return None
        return max((ends_at or starts[-1] + each_s) - now, 0) + each_s * (self.count - len(starts))
