"""Chooses among the attempts at a stage, where other load spoiled the first."""

from dataclasses import replace

from backspan.capture.steps.stages import UnprofiledStage
from backspan.model.step_load import StepLoad, lost_share

# This many clean steps are a better measure than more steps of which some are spoiled.
_FEWEST_CLEAN = 3


def lacks_clean_steps(attempts: list[UnprofiledStage], count: int) -> bool:
    return sum(not load.is_spoiled for attempt in attempts for load in attempt.loads) < count


def best_unprofiled(
    attempts: list[UnprofiledStage], count: int, *, keeps_all: bool
) -> tuple[list[float], list[StepLoad]]:
    """Return the times of the steps to report, and the load of all steps."""
    steps_us = [us for attempt in attempts for us in attempt.steps_us]
    loads = [load for attempt in attempts for load in attempt.loads]
    chosen = [index for index, load in enumerate(loads) if not load.is_spoiled][:count]
    if keeps_all or len(chosen) < min(_FEWEST_CLEAN, count):
        chosen = sorted(sorted(range(len(loads)), key=lambda index: lost_share([loads[index]]))[:count])
    used = set(chosen)
    return [steps_us[index] for index in chosen], [replace(one, is_used=at in used) for at, one in enumerate(loads)]


def unused(loads: list[StepLoad]) -> list[StepLoad]:
    return [replace(load, is_used=False) for load in loads]
