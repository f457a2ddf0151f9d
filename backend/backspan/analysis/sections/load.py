"""Says whether other load on the machine spoiled the steps that a report uses, and how."""

from dataclasses import replace

from backspan.model.notices import Notice
from backspan.model.report import StepTimes
from backspan.model.step_load import StepLoad, TimedStage, is_disturbed, lost_share

_STEPS: dict[TimedStage, str] = {"unprofiled": "unprofiled", "profiled": "profiled", "detail": "traced"}


def add_load(steps: StepTimes, loads: list[StepLoad]) -> list[Notice]:
    """Fill in `load` and `disturbed`, and return the warning if it is."""
    timed: tuple[TimedStage, ...] = ("unprofiled", "detail" if steps.traced else "profiled")
    steps.load = [load if load.stage in timed else replace(load, is_used=False) for load in loads]
    used = [load for load in steps.load if load.is_used]
    stages = {stage: [load for load in used if load.stage == stage] for stage in timed}
    spoiled = {stage: these for stage, these in stages.items() if is_disturbed(these)}
    if not spoiled:
        steps.disturbed = False if any(load.lost_us is not None for load in used) else None
        return []
    steps.disturbed, these = True, [load for loads in spoiled.values() for load in loads]
    if any(load.is_device_busy for load in these):
        is_shared = any(load.device and load.device.other_processes for load in these)
        cause = "Other processes were using the GPU" if is_shared else "Heat or the power supply slowed the GPU"
        text = f"{cause} during the {' and the '.join(_STEPS[stage] for stage in spoiled)} steps."
    else:
        shares = (f"{lost_share(loads):.0%} of the {_STEPS[stage]} steps" for stage, loads in spoiled.items())
        text = f"{_cause(these)} for {' and '.join(shares)}."
    if any(not load.is_used and load.stage in spoiled for load in loads):
        text += " Further steps were no better."
    return [Notice("disturbed", f"{text} Counts and shapes still hold. For true times, run it on a quieter machine.")]


def any_disturbed(all_steps: list[StepTimes]) -> bool | None:
    """Return the answer for processes that make up one run. It is unknown if it is for any, and none is disturbed."""
    answers = {steps.disturbed for steps in all_steps}
    return True if True in answers else None if None in answers else False


def _cause(loads: list[StepLoad]) -> str:
    lost_us = sum(load.lost_us or 0 for load in loads)
    if sum(load.throttled_us or 0 for load in loads) > lost_us / 2:
        return "The script had used up its container's CPU quota, and was stopped"
    if sum(load.stolen_us or 0 for load in loads) > lost_us / 2:
        return "The hypervisor gave the script's cores to other machines"
    return "Other processes kept the script waiting for a core"
