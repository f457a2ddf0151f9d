"""Says how much of a disturbed run's time can be believed."""

import statistics
from typing import Literal

from backspan.model.lost_time import most_lost_us, spoiled_in, used_in
from backspan.model.report import StepTimes
from backspan.model.step_load import TimedStage

Clock = Literal["host", "device"]


def doubtful_share(steps: StepTimes, clock: Clock) -> float:
    """Return the share of a profiled step that may still be other load, after the stalls that were cut out of it."""
    if not steps.disturbed:
        return 0
    stage: TimedStage = "detail" if steps.traced else "profiled"
    used = used_in(steps.load, stage)
    if not used:
        return 1
    if not spoiled_in(steps.load, stage):
        return 0
    # Nothing measures what a kernel lost to another process or to a lower clock.
    if any(step.is_device_busy for step in used):
        return 1
    if clock == "device":
        return 0
    if steps.traced:
        # A traced step's wall time includes the capture's own work, so it does not tell how much was cut out.
        return min(statistics.median(most_lost_us(step) / max(step.wall_us, 1) for step in used), 1)
    least_us = statistics.median(max(step.wall_us - most_lost_us(step), 0) for step in used)
    return max(1 - least_us / steps.median_us, 0) if steps.median_us else 1


def certain_share(share: float, doubtful: float) -> float:
    """Return the share of the step that some work has if all the doubtful time fell on it."""
    return (share - doubtful) / (1 - doubtful) if share > doubtful else 0


def has_spoiled_baseline(steps: StepTimes) -> bool:
    """Tell whether other load may have slowed the unprofiled steps."""
    return bool(steps.disturbed) and (spoiled_in(steps.load, "unprofiled") or not steps.load)
