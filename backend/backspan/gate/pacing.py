"""Chooses how the next pair of processes runs: together or apart, and for how many steps."""

import math
import os
from dataclasses import dataclass, field

import psutil

from backspan.capture.options import DEFAULT_DETAIL, DEFAULT_STEPS, Options, Target

# The time in which both processes of the first pair take their timed steps. Starting them usually takes longer.
_FIRST_SECONDS = 1.5
# The most steps of a script that one process spends on timing. A script may save or evaluate if it gets far.
_MOST_STEPS = 300
# Further steps gain little once a pair's standard error is this small, since processes differ by about as much.
_ENOUGH_ERROR = 0.01
_RANK_LAUNCHERS = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.")
# Other programs make the machine busy if they take this share of the cores that this process may use.
_BUSY_SHARE = 0.3
_BUSY_PROBE_S = 0.1


@dataclass
class Pace:
    together: bool
    seconds: float = _FIRST_SECONDS
    most_steps: int = _MOST_STEPS
    # The longer step of the two variants, once it is known.
    step_s: float | None = None
    variables: dict[str, str] = field(default_factory=lambda: _variables_for_this_machine())

    def steps_apart(self, least: int) -> int:
        """Return the number of steps to time in a process that runs by itself."""
        return max(min(math.ceil(self.seconds / 2 / self.step_s), self.most_steps), least) if self.step_s else least

    def adapt(self, step_s: float, step_error: float, pair_s: float) -> None:
        """Give noisy steps more time, but no more than all else in a pair takes: a fresh pair is then worth more."""
        self.step_s = max(step_s, 1e-6)
        wanted_s = self.seconds * (step_error / _ENOUGH_ERROR) ** 2
        self.seconds = max(min(wanted_s, pair_s - self.seconds), _FIRST_SECONDS)

    def fit_to_script(self, steps_used: int, options: Options) -> None:
        """Leave room for the profiled steps, in a script that ended after this many steps of timing."""
        profiled = (options.steps or DEFAULT_STEPS) + (options.detail or DEFAULT_DETAIL)
        # Each stage may skip a step, and a turn may run over.
        self.most_steps = max(min(steps_used, self.most_steps) - 2 * profiled, 0)


def can_take_turns(target: Target) -> bool:
    return not (target.is_julia or (target.kind == "module" and target.source.startswith(_RANK_LAUNCHERS)))


def _variables_for_this_machine() -> dict[str, str]:
    """On a busy machine, make OpenMP's idle threads sleep.

    A thread that spins until another gets a core makes each op take a time slice, whatever work the op does.
    """
    shares = psutil.cpu_percent(_BUSY_PROBE_S, percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(shares))
    own = [share / 100 for core, share in enumerate(shares) if core in allowed]
    return {"OMP_WAIT_POLICY": "PASSIVE"} if sum(own) > _BUSY_SHARE * len(own) else {}
