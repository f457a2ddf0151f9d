"""Times steps in turns with another process, so that both see the machine in the same state."""

import time
from itertools import pairwise

from backspan.capture.processes.turns import Handover, TurnTaker
from backspan.capture.steps import scheduler
from backspan.capture.steps.clock import StepClock, synchronize
from backspan.capture.steps.machine import StepCounters
from backspan.capture.steps.turn_shape import MOST_WARMING_STEPS, PROBE_STEPS, TurnProbe, pool_sleeps

# A smaller share of waiting is not worth a warning.
_NOTABLE_WAIT = 0.05


class AlternatingStage:
    """Lets `skip` steps pass, and then times at least `count`. Both processes use the longer turn of the two.

    If both work on one thread alone, any wait for a core is other programs' doing, and is taken out of the step.
    """

    def __init__(self, skip: int, count: int, turns: TurnTaker) -> None:
        self.steps_us: list[float] = []
        self._count = count
        self._turns = turns
        self._skip = skip
        self._used = self._turn = self._left = 0
        self._waited_us = 0.0
        self._probe: TurnProbe | None = None
        self._needs: Handover | None = None
        self._clock: StepClock | None = None
        # At each tick of the clock: this thread's processor time, and its wait for a core.
        self._ticks_ns: list[tuple[int, int]] = []

    @property
    def warnings(self) -> list[str]:
        found = []
        if self._waited_us > _NOTABLE_WAIT * sum(self.steps_us):
            found.append("The machine was busy, so the time spent waiting for a core is left out of the step's time.")
        if self._probe and self._probe.uses_thread_pool and pool_sleeps():
            found.append("Torch's threads slept between ops instead of spinning, as suits a busy machine.")
        return found

    def begin(self) -> None:
        self._counters = StepCounters()
        self._turns.hand_over(Handover())
        self._began_s = time.monotonic()
        self._probe = None if self._skip else TurnProbe()

    def step_ended(self) -> bool:
        self._used += 1
        if self._needs is None:
            self._probe_step()
            return False
        if self._skip:
            self._skip -= 1
        else:
            self._left -= 1
        if not self._skip:
            self._tick()
        if self._left:
            return False
        self._collect()
        return self._end_turn(self._needs)

    def end(self) -> None:
        self._collect()
        self._counters.close()
        self._turns.note_steps_used(self._used)

    def _probe_step(self) -> None:
        if self._probe is None:
            self._skip -= 1
            self._probe = None if self._skip else TurnProbe()
            return
        self._probe.step_ended()
        if self._probe.steps == PROBE_STEPS:
            plan = self._turns.plan
            needs = self._probe.needs(plan.seconds / 2, max(plan.most_steps - self._used, self._count))
            self._needs = needs._replace(is_serial=needs.is_serial and self._core_wait_ns() is not None)
            synchronize()
            self._turns.hand_over(self._needs)
            self._began_s = time.monotonic()
            self._begin_turn(self._needs)

    @property
    def _is_serial(self) -> bool:
        return bool(self._needs and self._needs.is_serial and self._turns.other.is_serial)

    def _begin_turn(self, needs: Handover) -> None:
        other = self._turns.other
        self._skip, self._left = max(needs.skip, other.skip), max(needs.length, other.length)
        # Turns of one length could skip a cost that recurs every few steps each time. A loader's turns skip more.
        self._left += int(0 < self._skip <= MOST_WARMING_STEPS and self._turn % 3 == 1)
        self._turn += 1
        if self._is_serial:
            # The cores of a virtual machine differ in speed for seconds at a time.
            scheduler.move_to_core(other.core)
        if not self._skip:
            self._tick()

    def _end_turn(self, needs: Handover) -> bool:
        """Return whether the stage is over. If so this process has the turn, and keeps it for its profiled steps."""
        turns, timed = self._turns, len(self.steps_us)
        is_spent = time.monotonic() - self._began_s >= turns.plan.seconds or self._used >= turns.plan.most_steps
        # A loader's one turn was sized to take all the time.
        is_spent |= max(needs.skip, turns.other.skip) > MOST_WARMING_STEPS
        if timed >= self._count and (turns.other.has_enough or turns.is_alone):
            return True
        # Only the process that is ahead decides, so that both time the same steps.
        has_enough = timed >= self._count and is_spent and timed > turns.other.timed_steps
        turns.hand_over(needs._replace(has_enough=has_enough, timed_steps=timed, core=scheduler.current_core()))
        if not has_enough:
            self._begin_turn(needs)
        return has_enough

    def _tick(self) -> None:
        self._clock = self._clock or StepClock()
        # Reading the processor time is a likely place to lose the core, so it comes before the two that must agree.
        own_ns = time.thread_time_ns() if self._is_serial else None
        self._clock.tick()
        if own_ns is not None:
            self._ticks_ns.append((own_ns, self._core_wait_ns() or 0))

    def _core_wait_ns(self) -> int | None:
        return next(iter(self._counters.core_waits_ns()), None)

    def _collect(self) -> None:
        steps_us = self._clock.steps_us() if self._clock else []
        for at, (start, end) in enumerate(pairwise(self._ticks_ns)):
            own_us, waited_us = (end[0] - start[0]) / 1e3, (end[1] - start[1]) / 1e3
            waited_us = max(min(waited_us, steps_us[at] - own_us), 0)
            steps_us[at] -= waited_us
            self._waited_us += waited_us
        self.steps_us += steps_us
        self._clock, self._ticks_ns = None, []
