"""How much time other load took from the steps of a stage."""

import math

from backspan.model.step_load import StepLoad, TimedStage


def used_in(load: list[StepLoad], stage: TimedStage) -> list[StepLoad]:
    return [step for step in load if step.stage == stage and step.is_used]


def spoiled_in(load: list[StepLoad], stage: TimedStage) -> bool:
    return any(step.is_spoiled for step in used_in(load, stage))


def most_lost_us(step: StepLoad) -> float:
    """Return the most by which the step can have been delayed. A wait of any thread can hold up all the others."""
    if step.summed_wait_us is None:
        return math.inf if step.is_spoiled else 0
    return step.summed_wait_us + (step.throttled_us or 0) + (step.stolen_us or 0)


def lost_by_step_us(load: list[StepLoad], stage: TimedStage, count: int) -> list[float]:
    """Return `most_lost_us` for each of a recording's steps, or the stage's largest if they cannot be matched."""
    each_us = [most_lost_us(step) for step in used_in(load, stage)]
    return each_us if len(each_us) == count else [max(each_us, default=math.inf)] * count
