"""Runs two variants in pairs of fresh processes, until their comparison is decided or the time is up."""

import math
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from backspan import julia
from backspan.capture.options import Options
from backspan.capture.own_imports import ImportNotes
from backspan.capture.processes.turns import TurnPlan, make_pipes, steps_used
from backspan.capture.request import Outcome, Request
from backspan.comparison.build import build_comparison
from backspan.comparison.gate import Gate
from backspan.comparison.schema import Comparison
from backspan.comparison.sequential import typical_change
from backspan.comparison.verdict import Judgement, judge
from backspan.errors import InputError
from backspan.gate.measured import Measured, Process
from backspan.gate.pacing import Pace, can_take_turns
from backspan.launch.groups import Launch, RunGroup
from backspan.launch.repeats import DEFAULT_BUDGET_S, MAX_REPEATS
from backspan.launch.variants import Variant

SIDES = ("BASE", "NEW")


@dataclass(frozen=True)
class PairSettings:
    options: Options = field(default_factory=Options)
    seed: int | None = 0
    # No pair starts after this long.
    budget_s: float = DEFAULT_BUDGET_S
    # If set, exactly this many pairs run, whatever the budget.
    repeats: int | None = None
    # Whether a pair's processes may be in memory at once, and so take turns.
    together: bool = True
    keep_source: bool = True


@dataclass(frozen=True)
class Stop:
    """A process that failed, was refused or was interrupted. `side` indexes `SIDES`."""

    side: int
    outcome: Outcome

    @property
    def is_interrupt(self) -> bool:
        return self.outcome.ending == "was interrupted"


def gate_is_decided(gate: Gate) -> Callable[[Judgement], bool]:
    """Return the rule that stops at the gate's answer, or at any verdict if the gate has no limit."""
    if gate.fail_slower is None:
        return lambda found: found.verdict != "inconclusive"
    return lambda found: gate.speed_status(found.verdict, found.ratio, found.interval[1]) != "undecided"


class Pairs:
    """Only whole pairs are kept, so both sides always have the same number of processes."""

    def __init__(
        self,
        variants: tuple[Variant, Variant],
        settings: PairSettings,
        run_group: RunGroup,
        scratch: Path,
        say: Callable[[str], None],
        pace: Pace | None = None,
    ) -> None:
        """`variants` are BASE and NEW. The run files go into `scratch`. `pace` is that of earlier, similar pairs."""
        self._variants, self._settings, self._run_group, self._say = variants, settings, run_group, say
        self._scratch, self._pairing = scratch, secrets.token_hex(8)
        self.pace = pace or Pace(settings.together and all(can_take_turns(one.target) for one in variants))
        self.sides = Measured(self._pairing), Measured(self._pairing)

    @property
    def count(self) -> int:
        return len(self.sides[0].processes)

    def run(self, is_decided: Callable[[Judgement], bool], least_pairs: int = 2) -> Stop | None:
        """Add pairs until the rule is satisfied. Return the process that ended this early, if one did.

        Raise InputError if a side ran code that is not its own.
        """
        settings, deadline_s = self._settings, time.monotonic() + self._settings.budget_s
        while True:
            began_s = time.monotonic()
            if stop := self._add_pair():
                return stop
            found = self.judgement()
            # A single pair's interval is an assumption.
            interval = " (95% interval {:#.3g} to {:#.3g})".format(*found.interval) if self.count > 1 else ""
            self._say(
                f"after {self.count} pair{'s' * (self.count > 1)}, NEW takes {found.ratio:#.3g}× as long{interval}"
            )
            # No number of pairs gives unlike steps an interval.
            is_over = time.monotonic() >= deadline_s or math.isinf(found.high)
            is_over |= self.count >= least_pairs and is_decided(found)
            if self.count >= (settings.repeats or MAX_REPEATS) or (is_over and not settings.repeats):
                return None
            self._adapt(time.monotonic() - began_s)

    def judgement(self) -> Judgement:
        return judge(self.sides[0].report(), self.sides[1].report())

    def comparison(self, base_name: str, new_name: str) -> Comparison:
        return build_comparison(self.sides[0].compared(base_name), self.sides[1].compared(new_name))

    def _adapt(self, pair_s: float) -> None:
        steps = [side.processes[-1].report.steps for side in self.sides]
        step_us = max(statistics.median(one.unprofiled_us or one.each_us) for one in steps)
        ours, theirs = (np.maximum(one.unprofiled_us or one.each_us, 1e-3) for one in steps)
        self.pace.adapt(step_us / 1e6, math.sqrt(typical_change(ours, theirs)[1]), pair_s)

    def _add_pair(self) -> Stop | None:
        was_together = self.pace.together
        while True:
            launches = self._launches()
            stop = self._run_pair(launches)
            if stop and self.pace.together and not stop.is_interrupt:
                # They may not fit in memory at once, or both may want one port or one lock.
                self._say(f"{SIDES[stop.side]} did not run beside the other, so they now run one after the other")
                self.pace.together = False
                continue
            if stop:
                # It fails by itself too, so running together was not the cause.
                self.pace.together = was_together
                return stop
            keep_source = self._settings.keep_source
            read = [Process.read(Path(one.request.out), self._pairing, keep_source=keep_source) for one in launches]
            for side, (launch, process) in enumerate(zip(launches, read, strict=True)):
                _verify(side, launch, process)
            if not self._leaves_more_room(launches, read):
                for measured, process in zip(self.sides, read, strict=True):
                    measured.processes.append(process)
                return None

    def _launches(self) -> list[Launch]:
        """Return BASE's and NEW's. They go first in turn, so that drift hits both alike."""
        pace, folder = self.pace, Path(tempfile.mkdtemp(prefix="pair-", dir=self._scratch)).absolute()
        # Both sides bear the same load, and further steps in one of them would only keep the other waiting.
        options = replace(self._settings.options, retake_s=0)
        if pace.together:
            make_pipes(folder)
        else:
            options = replace(options, baseline=pace.steps_apart(options.baseline))
        launches = []
        for side, variant in enumerate(self._variants):
            (own := folder / SIDES[side]).mkdir()
            baton = TurnPlan(str(folder), self._place(side), pace.seconds, pace.most_steps) if pace.together else None
            own_options = replace(options, checkpoint=(*options.checkpoint, *variant.checkpoint))
            request = Request(variant.target, own_options, f"{own}.backspan", self._settings.seed, baton, variant.roots)
            title = f"pair {self.count + 1}, {SIDES[side]}"
            launches.append(Launch(request, own, variant.working_folder, title, pace.variables))
        return launches

    def _place(self, side: int) -> int:
        """NEW goes first in the first pair, so that a mistake in it shows at once."""
        return (side + self.count + 1) % 2

    def _run_pair(self, launches: list[Launch]) -> Stop | None:
        order = sorted((0, 1), key=self._place)
        for group in [order] if self.pace.together else [[side] for side in order]:
            outcomes = self._run_group([launches[side] for side in group])
            for side, outcome in zip(group, outcomes, strict=True):
                if outcome.status != "done" or outcome.ending == "was interrupted" or not outcome.wrote_run:
                    return Stop(side, outcome)
        return None

    def _leaves_more_room(self, launches: list[Launch], read: list[Process]) -> bool:
        """If the timed steps used up a short script, plan fewer, and return True to have the pair run again."""
        options, used = self._settings.options, []
        for launch, process in zip(launches, read, strict=True):
            report, outcome, baton = process.report, Outcome.read(launch.folder), launch.request.baton
            is_cut = outcome and outcome.ending == "ended" and not report.sampling and not report.memory
            count = steps_used(baton) if baton else len(report.steps.unprofiled_us)
            used += [count] if is_cut and count > options.baseline else []
        if not used or not self.pace.most_steps:
            return False
        self.pace.fit_to_script(min(used), options)
        self._say("the script ended before it was profiled, so fewer of its steps are timed from now on")
        return True


def _verify(side: int, launch: Launch, process: Process) -> None:
    """Check the files that were imported, and those in which ops ran, which covers files that are loaded by path."""
    roots, notes = launch.request.roots, ImportNotes.read(launch.folder)
    if roots is None:
        return
    ran = [name for name in {row.file for row in process.report.lines} if Path(name).is_absolute()]
    ran += julia.files_that_ran(launch.folder)
    if wrong := notes.wrong + [name for name in ran if roots.is_other_version(name)]:
        raise InputError(
            f"{SIDES[side]} ran {wrong[0]} in place of its own version of that file, so the two cannot be compared. "
            "If it is an installed copy of your project, install that with `pip install -e`, or in Julia develop it "
            "by a relative path. "
            "If the script loads it by its path, make the path relative to the script."
        )
