"""The rows of a critical path, and the answer to a what-if question. docs/what-if.md explains each key."""

from dataclasses import dataclass


@dataclass
class PathRow:
    """The part of the critical path that is one line's, module's or op's, or else a remainder's."""

    name: str
    # What `what-if` calls it. None for a remainder.
    target: str | None
    # The rank on which the time passed, if that is not the report's own.
    rank: int | None
    file: str | None
    line: int | None
    us: float
    # The part of it that is work on a device.
    device_us: float


@dataclass
class CauseTime:
    name: str
    us: float


@dataclass
class Scaled:
    target: str
    factor: float
    # What the target takes of a step as it was recorded, on the critical path or off it.
    us: float


@dataclass
class WhatIf:
    rank: int | None
    scaled: list[Scaled]
    base_us: float
    predicted_us: float
    ratio: float
    # The step if every change went only half as far. None for synchronisations, which have no half.
    halfway_us: float | None
    # Whether `base_us` is the step with no profiler.
    is_calibrated: bool
    # The critical path before and after. They add up to `base_us` and `predicted_us`.
    base_path: list[CauseTime]
    predicted_path: list[CauseTime]
    # The largest cause in `predicted_path`, and the costliest lines or ops on that path.
    limit: str
    limiting: list[PathRow]
    notes: list[str]
