"""What the machine gave a step: the evidence that other load did or did not spoil its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

TimedStage = Literal["unprofiled", "profiled", "detail"]
# A step, or a stage, is spoiled once other load has taken this share of its time.
SPOILED_SHARE = 0.1


@dataclass(frozen=True)
class DeviceLoad:
    """The state of the step's GPU when its stage ended. None means that the driver does not tell."""

    # The other processes that have work on it.
    other_processes: int | None = None
    clock_mhz: int | None = None
    # Whether heat or the power supply held its clock down.
    is_throttled: bool | None = None


@dataclass(frozen=True)
class StepLoad:
    """The times are None where the system does not tell them."""

    stage: TimedStage
    wall_us: float
    # The processor time of all the process's threads.
    cpu_us: float
    # The time for which a thread was ready to run and had no core: the longest of any of its threads.
    core_wait_us: float | None = None
    # The time for which its control group was stopped, having used its quota.
    throttled_us: float | None = None
    # The time that the hypervisor took from one of its cores, on average.
    stolen_us: float | None = None
    device: DeviceLoad | None = None
    is_spoiled: bool = False
    # Whether the report uses the step. A spoiled step is used only if too few others were measured.
    is_used: bool = True
    # The part of the wall time that is put down to other load. Waits that the program causes itself are not in it.
    lost_us: float | None = None
    # Whether other processes used its GPU, or heat or the power supply had slowed that.
    is_device_busy: bool = False
    # The waits for a core, summed over its threads.
    summed_wait_us: float | None = None


def lost_share(loads: Sequence[StepLoad]) -> float:
    """Return the share of these steps' time that other load took. On a busy GPU all of it is in doubt."""
    lost_us = sum(load.wall_us if load.is_device_busy else load.lost_us or 0 for load in loads)
    return lost_us / max(sum(load.wall_us for load in loads), 1e-3)


def is_disturbed(loads: Sequence[StepLoad]) -> bool:
    """Return whether other load spoiled the steps of one stage, taken together."""
    return lost_share(loads) > SPOILED_SHARE
