"""Words the profiled step's time, for the terminal and for notebooks."""

from statistics import median

from backspan.model.lost_time import used_in
from backspan.model.report import StepTimes
from backspan.model.units import duration

# The profiler's clock and the load's differ by less than this.
_SAME_TIME = 1.1


def profiled_text(steps: StepTimes) -> str:
    walls_us = [step.wall_us for step in used_in(steps.load, "profiled")]
    is_cut = steps.disturbed and walls_us and median(walls_us) > _SAME_TIME * steps.median_us
    return f"{duration(steps.median_us)} profiled (median of {steps.count}{', less their stalls' if is_cut else ''})"
