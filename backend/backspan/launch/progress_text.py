"""Puts a capture's progress into words."""

import time

from backspan.capture.progress import Progress, StageName

STAGE_NAMES: dict[StageName, str] = {
    "starting": "Starting the script",
    "compiling": "Compiling the gradient",
    "warm-up": "Warming up",
    "unprofiled": "Timing with no profiler",
    "profiled": "Profiling",
    "detail": "Tracing lines",
    "loader": "Timing the data loader",
    "waiting": "Waiting",
    "writing": "Writing the run file",
}


def describe(progress: Progress, *, with_time: bool = True) -> str:
    """Return a phrase such as "profiling, step 2 of 5, about 12 s left"."""
    stage = STAGE_NAMES[progress.stage]
    parts = [stage[0].lower() + stage[1:]]
    if progress.step:
        # A stage can take more steps than it planned.
        has_total = progress.steps and progress.step <= progress.steps
        parts.append(f"step {progress.step} of {progress.steps}" if has_total else f"step {progress.step}")
    if with_time and progress.ends_at and (left_s := progress.ends_at - time.time()) > 0:
        parts.append(f"about {rounded_time(left_s)} left")
    return ", ".join(parts)


def rounded_time(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
