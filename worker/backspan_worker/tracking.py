"""Follows an attempt's stages and processes, and estimates the time that it has left."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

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
    """Captures that run one after another in one folder."""

    folder: Path
    # The name of each process's variant, which is None if there is only one variant.
    variants: Sequence[str | None]
    clock: Callable[[], float] = time.time
    _starts: list[float] = field(default_factory=list)

    def next_starts(self) -> None:
        (self.folder / FIRST_RANK).unlink(missing_ok=True)
        Progress("starting").write(self.folder)
        self._starts.append(self.clock())

    def progress(self) -> JobProgress:
        starts, own, is_one = list(self._starts), Progress.read(self.folder), len(self.variants) == 1
        return JobProgress(
            stage=own.stage,
            step=own.step,
            steps=own.steps,
            process=None if is_one else len(starts),
            processes=None if is_one else len(self.variants),
            variant=self.variants[len(starts) - 1],
            left_s=self._left_s(starts, own.ends_at),
        )

    def _left_s(self, starts: list[float], ends_at: float | None) -> float | None:
        """Expect a process to last as long as the earlier ones of its variant, or else as all earlier ones."""
        now, running = self.clock(), len(starts) - 1
        ends = starts[1:] + ([] if ends_at is None else [max(ends_at, now)])
        known = [(variant, end - start) for variant, start, end in zip(self.variants, starts, ends, strict=False)]
        if not known:
            return None

        def expected_s(variant: str | None) -> float:
            return fmean([seconds for one, seconds in known if one == variant] or [seconds for _, seconds in known])

        end = starts[running] + expected_s(self.variants[running]) if ends_at is None else ends_at
        return max(end - now, 0) + sum(map(expected_s, self.variants[running + 1 :]))
