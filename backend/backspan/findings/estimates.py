"""Takes the findings' estimates from a replay of the steps with each cure applied.

A rule knows how much work its cure saves. Where devices, loader workers or ranks run beside the host, only the replay
knows what the step gains by that.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backspan.analysis.replay.prediction import Predictor
from backspan.analysis.schedule.build import RankSchedule
from backspan.findings.candidate import NEVER, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.grading import WORTH_LISTING, ranked
from backspan.model.columns import NONE, Mask, pick
from backspan.model.recording import Kind
from backspan.model.report import Finding
from backspan.model.schedule import Cause, Floats, TaskKind
from backspan.model.units import duration

# A line must hold this share of a finding's estimate to stand for all of it.
_MOSTLY = 0.8
_WORTH_KNOWING = 0.1


@dataclass
class Cure:
    """A finding, the candidate as its rule made it, and the factor for each part of the schedule."""

    finding: Finding
    candidate: Candidate
    factor: Floats


def with_gain(candidate: Candidate, gain_us: float, step_us: float) -> Candidate:
    """Put the replay's gain in the place of the rule's estimate. Much work that something hides is still listed."""
    saved_us, gain_us = candidate.recoverable_us or 0, max(gain_us, 0)
    if gain_us >= saved_us / 2 or saved_us < _WORTH_KNOWING * step_us:
        return replace(candidate, recoverable_us=gain_us, step_us=step_us)
    fact = f"The change saves about {duration(saved_us)} of work, but the step also waits for other things."
    return replace(candidate, recoverable_us=gain_us, step_us=step_us, facts=[*candidate.facts, fact], is_hidden=True)


def raise_masked(findings: list[Finding], cures: list[Cure], together_us: float | None, step_us: float) -> None:
    """Findings can hide each other, so that none is an alarm although curing them all would gain much.

    The first of them then becomes one.
    """
    if not together_us or findings[0].severity != "info":
        return
    alarming = [cure.candidate for cure in cures if cure.candidate.alarm_share < NEVER]
    if any(min(one.recoverable_us or 0, together_us) >= one.alarm_share * step_us for one in alarming):
        kinds = {one.advice.kind for one in alarming}
        for finding in [one for one in findings if one.kind in kinds and one.recoverable_us is not None][:1]:
            finding.severity = "medium"
            findings[:] = ranked(findings)


def gain_and_step_us(predictor: Predictor, factor: Floats, rank: int, step_us: float) -> tuple[float, float]:
    """Return a change's gain, and the step that it refers to. That is `step_us` unless a loader makes it longer."""
    steps, base_ns = predictor.schedule.ranks[rank], predictor.base_step(rank).step_ns
    gain_ns = base_ns - predictor.steady_step(predictor.run(factor), rank, factor).step_ns
    if any(other.loader_ns == base_ns for other in predictor.schedule.ranks):
        return gain_ns / 1e3, base_ns / 1e3
    return gain_ns / max(base_ns, 1) * step_us if steps.unprofiled_ns else gain_ns / 1e3, step_us


class Estimator:
    def __init__(self, evidence: Evidence, own: RankSchedule) -> None:
        self._evidence, self._parts, self._sources = evidence, own.schedule.parts, own.sources
        self._predictor = Predictor(own.schedule, for_findings=True)
        self._own, self._is_parallel = own, own.schedule.is_parallel

    def replayed(self, candidate: Candidate) -> Candidate:
        """Return the candidate with the replay's estimate, if that can differ from its own."""
        # An estimate with a step of its own is for a mean that the replay does not give, or was measured directly.
        is_measured = self._evidence.recording.loading and not self._evidence.on_device
        if (
            candidate.recoverable_us is None
            or not self._is_parallel
            or (candidate.step_us and (is_measured or not candidate.fix))
        ):
            return candidate
        factor, step_us = self._factor(candidate), self._evidence.step_us
        saved_us = float(self._step_us @ (1 - factor))
        if saved_us < WORTH_LISTING * step_us / 2 and not (factor[self._is_sync | self._is_batch] < 1).any():
            return replace(candidate, recoverable_us=min(saved_us, candidate.recoverable_us))
        if self._is_off_the_path(factor):
            found = with_gain(candidate, 0, step_us)
        else:
            found = with_gain(candidate, *gain_and_step_us(self._predictor, factor, 0, step_us))
        return replace(found, before_replay=candidate)

    def cures(self, graded: list[tuple[Candidate, Finding]]) -> list[Cure]:
        """Return the cures of the findings that have an estimate."""
        own = [
            (candidate.before_replay or candidate, finding)
            for candidate, finding in graded
            if finding.recoverable_us is not None
        ]
        return [Cure(finding, replace(candidate, fix=None), self._factor(candidate)) for candidate, finding in own]

    def together_us(self, cures: list[Cure]) -> float | None:
        if len(cures) < 2:
            return None
        factor = np.minimum.reduce([cure.factor for cure in cures])
        gain_us, _ = gain_and_step_us(self._predictor, factor, 0, self._evidence.step_us)
        return round(max(gain_us, *(cure.finding.recoverable_us or 0 for cure in cures)), 3)

    def _is_off_the_path(self, factor: Floats) -> bool:
        """Such a change gains nothing, which saves its replay."""
        predictor = self._predictor
        if not predictor.is_as_recorded or predictor.base_step(0).bottleneck is not None:
            return False
        return bool((factor[self._own.path.part] == 1).all() and (factor[self._is_sync] == 1).all())

    @cached_property
    def _is_sync(self) -> Mask:
        is_sync: Mask = self._predictor.kind == TaskKind.SYNC
        return is_sync

    @cached_property
    def _is_batch(self) -> Mask:
        is_batch: Mask = self._predictor.kind == TaskKind.BATCH
        return is_batch

    @cached_property
    def _is_host(self) -> Mask:
        is_host: Mask = (self._parts.kernel == NONE) & (self._predictor.kind == TaskKind.WORK)
        return is_host

    @cached_property
    def _step_us(self) -> Floats:
        """What each part adds to the work of a mean step with no profiler."""
        in_steps = self._predictor.schedule.tasks.step[self._parts.task] != NONE
        each_us: Floats = self._predictor.changeable_ns * in_steps / self._evidence.step_count / 1e3
        return each_us * self._predictor.scale

    def _factor(self, candidate: Candidate) -> Floats:
        fix, saved_us = candidate.fix or Fix(), candidate.recoverable_us or 0
        own = self._named_by(fix) if candidate.fix else self._around(candidate, saved_us)
        share = fix.share
        if share is None:
            # The rule's estimate is on the report's clock.
            timed = own & (self._parts.on_device == 1)
            share = saved_us / max(float(self._step_us @ (timed if timed.any() else own)), 1e-9)
        factor = np.where(own | self._launching(fix), 1 - min(share, 1), 1.0)
        if fix.syncs is not None:
            factor[self._is_sync & pick(fix.syncs, self._sources.event, False)] = 0
        return factor

    def _named_by(self, fix: Fix) -> Mask:
        parts, found = self._parts, np.zeros(len(self._parts), np.bool_)
        if fix.pieces is not None:
            found |= pick(fix.pieces, self._sources.piece, False)
        if fix.host is not None:
            found |= self._is_host & fix.host.cover(self._sources.time_ns)
        if fix.python_at:
            found |= self._is_host & (parts.rest != NONE) & np.isin(parts.site, fix.python_at)
        if fix.cause is not None:
            found |= parts.cause == fix.cause
        return found & ~self._is_sync

    def _launching(self, fix: Fix) -> Mask | bool:
        """Return the host's time in the ops that launched the pieces, which goes when they do."""
        evidence = self._evidence
        if fix.pieces is None or fix.keeps_launches or not evidence.on_device:
            return False
        outermost = evidence.links.ops.outermost(evidence.events.kind <= Kind.LAUNCH)
        goes = np.zeros(len(outermost) + 1, np.bool_)
        goes[pick(outermost, evidence.pieces.event[fix.pieces])] = True
        goes[NONE] = False
        found: Mask = self._is_host & goes[pick(outermost, self._sources.event)]
        return found

    def _around(self, candidate: Candidate, saved_us: float) -> Mask:
        """Without a `Fix`, the saving comes out of the finding's line if it fits there, and else out of all work."""
        parts, sites = self._parts, self._evidence.labels.sites
        site = sites.index(candidate.at) if candidate.at in sites else candidate.site
        here = (parts.site == site) & (site != NONE)
        work = (parts.on_device == 1) & (parts.cause != Cause.COMMUNICATION)
        host = self._is_host & (parts.cause != Cause.COMMUNICATION)
        choices = (
            [here & work, here & host, host] if candidate.timed_by == "host" else [here & work, here & host, work, host]
        )
        found: Mask = next((one for one in choices if self._step_us @ one >= _MOSTLY * saved_us), host)
        return found
