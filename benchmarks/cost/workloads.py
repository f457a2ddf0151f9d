"""The training scripts, and the two ways to run one in this process: by itself, and as `backspan run` does."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from backspan.capture import targets
from backspan.capture.options import Options, Target
from backspan.capture.processes.main_runner import MainRunner
from backspan.capture.request import Outcome, Request
from backspan.model.report import StepTimes
from backspan.packaged.folders import bundled

NAMES = ("gpt2", "resnet", "interpolation")
# The steps of the script that a capture times with no profiler.
UNPROFILED = slice(Options.warmup, Options.warmup + Options.baseline)
_Result = TypeVar("_Result")
# A plan is a generator that drives a script. It starts when the first step ends, and each `yield` lets the script run
# one more step.
Plan = Generator[None, None, _Result]


class _Done(BaseException):
    pass


@dataclass(frozen=True)
class Workload:
    name: str
    script: Path
    args: list[str] = field(default_factory=list)

    @classmethod
    def named(cls, name: str, side: int) -> "Workload":
        if name == "interpolation":
            return cls(f"{name} {side} × {side}", bundled("examples") / f"{name}.py", ["--side", str(side)])
        return cls(name, Path(__file__).parent / "scripts" / f"{name}.py")

    @property
    def _target(self) -> Target:
        return Target("script", str(self.script), args=self.args)

    def follow(self, plan: Plan[_Result]) -> _Result:
        """Run the script with no Backspan until the plan returns."""
        results: list[_Result] = []

        def step_ended(*_: object) -> None:
            try:
                next(plan)
            except StopIteration as stop:
                results.append(stop.value)
                raise _Done from None

        register_optimizer_step_post_hook(step_ended)
        # The interpolation leaves its seed to whoever runs it.
        torch.manual_seed(0)
        targets.prepare(self._target)
        with contextlib.suppress(_Done):
            targets.run(self._target, lambda: None)
        if not results:
            raise RuntimeError(f"{self.script} ended before it was measured.")
        return results[0]

    def capture(self, out: Path, after_update: Callable[[], None]) -> None:
        """Run the script as `backspan run` does. `after_update` runs as the last part of each step."""
        register_optimizer_step_post_hook(lambda *_: after_update())
        with tempfile.TemporaryDirectory() as folder:
            Request(self._target, Options(retake_s=0), str(out)).write(Path(folder))
            runner = MainRunner(Path(folder))
            # Silence the progress messages, which would be repeated for each pair.
            runner.report_progress = lambda progress: None  # type: ignore[method-assign]
            runner.run()
            outcome = Outcome.read(Path(folder))
        if outcome is None or outcome.status != "done":
            raise RuntimeError(f"{self.script} was not captured: {outcome}")


def profiled_steps(steps: StepTimes) -> slice:
    """Return which of the script's steps a report covers. One step warms the profiler up, unless the graph is huge."""
    if steps.traced:
        raise SystemExit("The report is of the traced steps.")
    first = UNPROFILED.stop + (steps.count > 2)
    return slice(first, first + steps.count)


def timed_step(pipe: Connection, after_step: Callable[[], None] = lambda: None) -> Plan[None]:
    """Wait for a turn, and answer with the microseconds of one step."""
    pipe.recv()
    began_ns = time.perf_counter_ns()
    yield
    after_step()
    pipe.send((time.perf_counter_ns() - began_ns) / 1e3)


def variable(name: str) -> Any:
    """Return a global of the running script, or None."""
    return getattr(sys.modules["__main__"], name, None)
