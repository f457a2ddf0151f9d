"""What the machine gave a step: the evidence that other load did or did not spoil its time."""

from dataclasses import dataclass
from typing import Literal

TimedStage = Literal["unprofiled", "profiled", "detail"]


@dataclass(frozen=True)
class DeviceLoad:
    """The state of the step's GPU when the step ended. None means that the driver does not tell."""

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
    # The time for which its threads were ready to run and had no core.
    core_wait_us: float | None = None
    # The time for which its control group was stopped, having used its quota.
    throttled_us: float | None = None
    # The time that the hypervisor took from one of its cores, on average.
    stolen_us: float | None = None
    device: DeviceLoad | None = None
    is_spoiled: bool = False
    # Whether the report uses the step. A spoiled step is used only if too few others were measured.
    is_used: bool = True
