"""Tells how much of the difference between two runs the machine could explain."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from backspan.analysis.limits.remainders import is_remainder
from backspan.comparison.estimate import Floats, process_means
from backspan.model.report import Report
from backspan.model.step_load import StepLoad

# Fewer unchanged ops than this show nothing that they have in common.
_LEAST_OPS = 3
_MOST_KINDS = 200
# Work below this share of the step is mostly the clock's own scatter.
_LEAST_SHARE = 0.001
# Unchanged work has moved together if this share of it moved the same way, and its middle by this much.
_TOGETHER = 0.75
_LEAST_MOVEMENT = 0.03
# Load of unknown extent may have stretched a step this many times.
_MOST_STRETCH = 100.0

_Kind = tuple[str, str | None, str]


@dataclass(frozen=True)
class UnchangedWork:
    """The log times of the ops that both runs call equally often on the same shapes, one pass at a time.

    There is a row for each kind of work and a column for each process.
    """

    base: Floats
    new: Floats
    # Costly work counts for more, but one op does not outweigh all the others.
    weights: Floats

    @classmethod
    def of(cls, base: Report, new: Report) -> "UnchangedWork | None":
        if _is_light(base) != _is_light(new):
            # The two recordings time an op in different ways, which would pass for the machine's doing.
            return None
        by_shape = all(any(row.shape for row in report.shapes) for report in (base, new))
        ours, theirs = _work(base, by_shape), _work(new, by_shape)
        least_us = _LEAST_SHARE * min(base.steps.mean_us, new.steps.mean_us)
        kinds = {
            kind: (us, theirs[kind][1])
            for kind, (calls, us) in ours.items()
            if kind in theirs and math.isclose(calls, theirs[kind][0]) and min(*us, *theirs[kind][1]) > least_us
        }
        if len({op for op, _, _ in kinds}) < _LEAST_OPS or base.clock != new.clock:
            return None
        same = sorted(kinds.values(), key=lambda pair: -float(pair[0].mean() * pair[1].mean()))[:_MOST_KINDS]
        base_logs, new_logs = (np.log(np.array(side)) for side in zip(*same, strict=True))
        return cls(base_logs, new_logs, np.exp((base_logs.mean(1) + new_logs.mean(1)) / 4))

    def common_movement(self) -> float:
        """Return the log of the factor by which the work moved together from BASE to NEW, or 0 if it did not."""
        changes = self.new.mean(1) - self.base.mean(1)
        middle = self._middle(changes)
        agreeing = self.weights[changes * middle > 0].sum() / self.weights.sum()
        return middle if abs(middle) >= _LEAST_MOVEMENT and agreeing >= _TOGETHER else 0.0

    def slowness(self) -> tuple[Floats, Floats]:
        """Return for each process of BASE and of NEW the log of how much longer than usual it took for this work."""
        usual = (self.base.mean(1) + self.new.mean(1)) / 2
        ours, theirs = (np.array([self._middle(one - usual) for one in side.T]) for side in (self.base, self.new))
        return ours, theirs

    def _middle(self, values: Floats) -> float:
        order = np.argsort(values)
        below = self.weights[order].cumsum() - self.weights[order] / 2
        return float(np.interp(self.weights.sum() / 2, below, values[order]))


def most_stretch(report: Report, is_unprofiled: bool) -> float:
    """Return the largest factor by which other load can have lengthened the run's step. It is 1 if undisturbed."""
    if not report.steps.disturbed:
        return 1.0
    loads = [one for one in report.steps.load if one.is_used and (one.stage == "unprofiled") == is_unprofiled]
    return statistics.median(map(_stretch, loads)) if loads else _MOST_STRETCH


def _stretch(load: StepLoad) -> float:
    """While no thread was kept waiting the step ran at its own pace, so it needs at least that long."""
    if load.device and (load.device.other_processes or load.device.is_throttled):
        return _MOST_STRETCH
    lost_us = [us for us in (load.core_wait_us, load.throttled_us) if us is not None]
    if not lost_us:
        return _MOST_STRETCH if load.is_spoiled else 1.0
    wall_us = max(load.wall_us, 1e-3)
    stolen_us = (load.stolen_us or 0) * max(load.cpu_us / wall_us, 1)
    return wall_us / max(wall_us - sum(lost_us) - stolen_us, wall_us / _MOST_STRETCH)


def _is_light(report: Report) -> bool:
    return "light_recording" in report.warning_codes


def _work(report: Report, by_shape: bool) -> dict[_Kind, tuple[float, Floats]]:
    """Map each op, shape and pass to its calls, and to its time in each process."""
    rows = (
        [(row.op, row.shape, row) for row in report.shapes] if by_shape else [(it.name, None, it) for it in report.ops]
    )
    calls: defaultdict[_Kind, float] = defaultdict(float)
    terms: defaultdict[_Kind, list[tuple[float, list[float]]]] = defaultdict(list)
    for op, shape, row in rows:
        if row.calls and not is_remainder(row):
            passes = {"backward": (row.backward_us, row.backward_steps_us)}
            # In a light recording an op's forward time is only a share of its line's.
            if not _is_light(report):
                passes["forward"] = row.forward_us, row.forward_steps_us
            for name, term in passes.items():
                calls[op, shape, name] += row.calls
                terms[op, shape, name].append(term)
    means_us = process_means(report.steps, list(terms.values()))[0]
    return {kind: (calls[kind], us) for kind, us in zip(terms, means_us, strict=True)}
