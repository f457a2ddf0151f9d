"""Replays a run's ranks together, for their critical paths and their findings' estimates."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backspan.analysis.replay.path import PathFinder
from backspan.analysis.replay.prediction import Predictor
from backspan.analysis.replay.targets import select
from backspan.analysis.sections.critical_path import add_critical_path
from backspan.analysis.sums import group_by
from backspan.combine.schedules import Joined
from backspan.findings.estimates import Cure, gain_and_step_us, with_gain
from backspan.findings.grading import finding_of, ranked
from backspan.model.columns import Ints
from backspan.model.report import Finding, Report
from backspan.model.schedule import Floats

# Beyond this many different findings over all ranks, the others keep their own rank's estimate.
_MOST_REPLAYS = 40
_Key = tuple[str, str | None, int | None]


@dataclass
class _Gain:
    share: float
    # The step that it is a share of, if a loader makes that longer than the reports' steps.
    step_us: float | None


class RankReplay:
    """`cures` has a list for each rank of the joined schedule, in its order."""

    def __init__(self, joined: Joined, cures: list[list[Cure]], straggler: int | None) -> None:
        self._joined, self._schedule, self.cures, self._straggler = joined, joined.schedule, cures, straggler
        # The ranks keep pace with each other, so one stands for all.
        self._shown = next(index for index, steps in enumerate(self._schedule.ranks) if steps.rank != straggler)
        self._predictor = Predictor(self._schedule, self._shown, for_findings=True)
        self._paths = PathFinder(self._schedule, self._predictor.simulator.recorded)
        self._gains: dict[frozenset[_Key | None], _Gain] = {}

    def add_path(self, report: Report, index: int) -> None:
        add_critical_path(report, self._schedule, self._paths.of_rank(index), index)

    def regrade(self, report: Report, index: int, step_us: float) -> None:
        """Estimate each finding again, for its cure applied on all ranks."""
        regraded: dict[int, Finding | None] = {}
        for cure in self.cures[index]:
            if gain := self._gain(frozenset([_key(cure.finding)]), step_us):
                whole_us = gain.step_us or step_us
                new = finding_of(with_gain(cure.candidate, gain.share * whole_us, whole_us), whole_us)
                regraded[id(cure.finding)] = new and replace(
                    cure.finding,
                    severity=new.severity,
                    recoverable_us=new.recoverable_us,
                    share=new.share,
                    evidence=new.evidence,
                )
        report.findings = ranked(list(filter(None, (regraded.get(id(one), one) for one in report.findings))))

    def straggler_us(self, step_us: float) -> float | None:
        """Return what the step gains if the straggler never holds the others up."""
        gain = self._gain(frozenset([None]), step_us) if self._straggler is not None else None
        return gain.share * (gain.step_us or step_us) if gain else None

    def together_us(self, findings: list[Finding], step_us: float) -> float | None:
        estimated = [one for one in findings if one.recoverable_us is not None]
        keys = frozenset(
            _key(one) if _key(one) in self._factors else None
            for one in estimated
            if _key(one) in self._factors or one.kind == "straggler"
        )
        gain = self._gain(keys, step_us) if len(estimated) > 1 and keys else None
        each_us = (one.recoverable_us or 0 for one in estimated)
        return round(max(gain.share * (gain.step_us or step_us), *each_us), 3) if gain else None

    def _gain(self, keys: frozenset[_Key | None], step_us: float) -> _Gain | None:
        """The key None stands for the straggler."""
        if keys not in self._gains and (len(self._gains) < _MOST_REPLAYS or keys == {None}):
            factor = np.minimum.reduce([self._factor(key) for key in keys])
            gain_us, whole_us = gain_and_step_us(self._predictor, factor, self._shown, step_us)
            self._gains[keys] = _Gain(max(gain_us, 0) / whole_us, None if whole_us == step_us else whole_us)
        return self._gains.get(keys)

    @cached_property
    def _factors(self) -> dict[_Key, dict[int, Floats]]:
        found: defaultdict[_Key, dict[int, Floats]] = defaultdict(dict)
        for index, cures in enumerate(self.cures):
            for cure in cures:
                own = found[_key(cure.finding)]
                own[index] = np.minimum(own.get(index, 1), cure.factor)
        return dict(found)

    @cached_property
    def _label(self) -> Ints:
        parts = self._schedule.parts
        return group_by([parts.site, parts.op, parts.kernel, parts.cause, parts.rest, self._predictor.kind])[0]

    def _factor(self, key: _Key | None) -> Floats:
        """All ranks run the same code, so on those without the finding the same labels shrink by as much."""
        if key is None:
            return np.where(select(self._schedule, f"rank:{self._straggler}"), 0.0, 1.0)
        counts, own = np.bincount(self._predictor.rank_of).tolist(), self._factors[key]
        factor = np.concatenate([own.get(index, np.full(count, np.nan)) for index, count in enumerate(counts)])
        factor, label = factor[self._joined.source], self._label
        is_known = ~np.isnan(factor)
        weight = (self._schedule.parts.duration_ns + 1.0) * is_known
        saved = np.bincount(label, weight * (1 - np.nan_to_num(factor))) / np.maximum(np.bincount(label, weight), 1)
        return np.where(is_known, factor, 1 - saved[label])


def _key(finding: Finding) -> _Key:
    return finding.kind, finding.file, finding.line
