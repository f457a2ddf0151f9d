"""Predicts the steady step after a change, with the profiler's cost taken out where that is known."""

import statistics
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backspan.analysis.replay.path import PathFinder, Stretches
from backspan.analysis.replay.simulation import Replayed, Simulator
from backspan.model.columns import NONE, Ints, Mask, rows_of
from backspan.model.schedule import Cause, Floats, Schedule, TaskKind

# With this many steps the first is left out, since the host and the device have yet to fall into their rhythm.
LEAST_STEADY_STEPS = 3
_CLOSE = 0.003
_HALVINGS = 8


@dataclass
class SteadyStep:
    timing: Replayed
    # The step, and what sets it if the recorded steps are too few to show that: the parts of one lane or of a loader.
    step_ns: float
    bottleneck: Mask | None


class Predictor:
    """A change is a factor for each part of the schedule. `rank` is always an index into `Schedule.ranks`."""

    def __init__(self, schedule: Schedule, rank: int = 0, *, for_findings: bool = False) -> None:
        """Findings are about the median step, and no cure takes away what the profiler is guessed to cost."""
        self.schedule, self.simulator = schedule, Simulator(schedule)
        # The rank whose unprofiled step calibrates all. Where a loader sets the pace, the other ranks' include a wait.
        paced = [(steps.loader_ns, index) for index, steps in enumerate(schedule.ranks) if steps.is_paced]
        self._rank = max(paced)[1] if paced else rank
        self._for_findings = for_findings
        self._base_steps: dict[int, SteadyStep] = {}
        self.kind: Ints = schedule.tasks.kind[schedule.parts.task]
        self.rank_of: Ints = schedule.tasks.rank[schedule.parts.task]

    @cached_property
    def base_ns(self) -> Floats:
        """Each part's duration before any change. A loader's workers count through `RankSteps.loader_ns` instead."""
        parts, steps = self.schedule.parts, self.schedule.ranks[self._rank]
        recorded_ns: Floats = np.where(self.kind == TaskKind.BATCH, 0.0, parts.duration_ns)
        overhead_ns = np.where(self.kind == TaskKind.BATCH, 0.0, parts.overhead_ns)
        if steps.unprofiled_ns is None:
            return recorded_ns

        def step_ns(share: float) -> float:
            return self._typical_ns(self.simulator.run(recorded_ns - share * overhead_ns), self._rank)

        # A step that the device limits says nothing of the host's overhead, so the guess stands if it fits.
        goal_ns, low, high, share = max(steps.unprofiled_ns, step_ns(1)), 0.0, 1.0, steps.guessed_overhead
        for _ in range(_HALVINGS):
            if abs(excess := step_ns(share) / max(goal_ns, 1) - 1) <= _CLOSE:
                break
            low, high = (share, high) if excess > 0 else (low, share)
            share = (low + high) / 2
        return recorded_ns - share * overhead_ns

    @cached_property
    def changeable_ns(self) -> Floats:
        """The part of `base_ns` that a factor applies to."""
        steps = self.schedule.ranks[self._rank]
        if steps.unprofiled_ns is not None or not self._for_findings:
            return self.base_ns
        return np.maximum(self.base_ns - steps.guessed_overhead * self.schedule.parts.overhead_ns, 0)

    @cached_property
    def base(self) -> Replayed:
        return self.simulator.recorded if self.is_as_recorded else self.simulator.run(self.base_ns)

    @cached_property
    def is_as_recorded(self) -> bool:
        return bool(np.array_equal(self.base_ns, self.schedule.parts.duration_ns))

    def run(self, factor: Floats) -> Replayed:
        """Replay a change. Device work or a synchronisation with a factor of 0 is gone, along with its delays."""
        parts = self.schedule.parts
        can_go = (self.kind == TaskKind.SYNC) | (parts.on_device == 1) & (parts.cause != Cause.COMMUNICATION)
        return self.simulator.run(self.base_ns - self.changeable_ns * (1 - factor), parts.task[can_go & (factor == 0)])

    def steady_step(self, timing: Replayed, rank: int, factor: Floats | None = None) -> SteadyStep:
        """Return a rank's steady step.

        A queue can hide a slow lane or loader for a few steps, but in the long run no step is shorter than they are.
        """
        tasks, parts = self.schedule.tasks, self.schedule.parts
        scale = self.scale
        found = SteadyStep(timing, self._typical_ns(timing, rank) * scale, None)
        steady = self._steady_steps(rank)
        own = (tasks.rank == rank) & (tasks.lane != NONE) & np.isin(tasks.step, steady, kind="table")
        if (
            len(steady) >= LEAST_STEADY_STEPS - 1
            and len(self.schedule.ranks[rank].end) >= LEAST_STEADY_STEPS
            and own.any()
        ):
            lane = int(np.bincount(tasks.lane[own], timing.duration_ns[own]).argmax())
            own &= tasks.lane == lane
            each_ns = np.bincount(tasks.step[own], timing.duration_ns[own], len(self.schedule.ranks[rank].end))[steady]
            busy_ns = float(statistics.median(each_ns.tolist()) if self._by_median(rank) else each_ns.mean())
            if busy_ns * scale > (1 + _CLOSE) * found.step_ns:
                found = SteadyStep(timing, busy_ns * scale, own[parts.task])
        for index, other in enumerate(self.schedule.ranks):
            if other.loader_ns:
                loads = (self.rank_of == index) & (parts.cause == Cause.DATA) & (parts.on_device == 0)
                batches = loads & (self.kind == TaskKind.BATCH)
                loads = batches if batches.any() else loads & (self.kind != TaskKind.SYNC)
                share = (
                    1
                    if factor is None or not loads.any()
                    else np.average(factor[loads], weights=parts.duration_ns[loads] + 1)
                )
                if other.loader_ns * share > found.step_ns:
                    found = SteadyStep(timing, other.loader_ns * float(share), loads)
        return found

    def base_step(self, rank: int) -> SteadyStep:
        if rank not in self._base_steps:
            self._base_steps[rank] = self.steady_step(self.base, rank)
        return self._base_steps[rank]

    def path(self, steady: SteadyStep, rank: int) -> Stretches:
        """Return the critical path of the steady step, whose stretches add up to that step."""
        if steady.bottleneck is None:
            path = PathFinder(self.schedule, steady.timing).of_rank(rank)
            path.keep(np.isin(path.step, self._steps_used(steady.timing, rank)))
        else:
            part = rows_of(steady.bottleneck)
            is_loader = self.schedule.parts.cause[part] == Cause.DATA
            duration_ns = (
                self.schedule.parts.duration_ns[part].astype(np.float64) + 1
                if is_loader.all()
                else steady.timing.part_ns[part]
            )
            path = Stretches(
                np.zeros(len(part), np.int32), np.zeros(len(part)), duration_ns, self.schedule.parts.cause[part], part
            )
        path.duration_ns = path.duration_ns * (steady.step_ns / max(path.duration_ns.sum(), 1e-9))
        return path

    def _by_median(self, rank: int) -> bool:
        return self._for_findings or self.schedule.ranks[rank].unprofiled_ns is not None

    def _steady_steps(self, rank: int) -> Ints:
        own = self.schedule.ranks[rank]
        steps = np.arange(len(own.end)) if own.shared is None else np.array(own.shared)
        return steps[len(steps) >= LEAST_STEADY_STEPS :]

    def _steps_used(self, timing: Replayed, rank: int) -> Ints:
        steps = self._steady_steps(rank)
        order = steps[np.argsort(self.simulator.steps_ns(timing, rank)[steps], kind="stable")]
        return order[(len(order) - 1) // 2 : len(order) // 2 + 1] if self._by_median(rank) else order

    def _typical_ns(self, timing: Replayed, rank: int) -> float:
        return float(self.simulator.steps_ns(timing, rank)[self._steps_used(timing, rank)].mean())

    @cached_property
    def scale(self) -> float:
        """What the profiler's cost does not explain of the unprofiled step is spread over all of it."""
        unprofiled_ns = self.schedule.ranks[self._rank].unprofiled_ns
        return unprofiled_ns / max(self._typical_ns(self.base, self._rank), 1) if unprofiled_ns else 1
