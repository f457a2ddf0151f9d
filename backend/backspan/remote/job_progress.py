"""How far a running job has come. Its worker sends this with each heartbeat."""

from typing import Annotated, Literal

from pydantic import Field

from backspan.capture.progress import StageName
from backspan.launch.progress_text import STAGE_NAMES, rounded_time
from backspan.remote.fields import Input, Name

WorkerStage = Literal["gpu", "code", "bench", "comparing", "storing"]
_Number = Annotated[int, Field(ge=0, lt=2**31)]
_STAGES: dict[str, str] = {
    **{str(stage): name for stage, name in STAGE_NAMES.items()},
    "gpu": "Waiting for a GPU",
    "code": "Getting the code",
    "bench": "Timing the strategies",
    "comparing": "Comparing the variants",
    "storing": "Storing the result",
}


class JobProgress(Input):
    stage: StageName | WorkerStage
    step: _Number | None = Field(default=None, description="The stage's running step, from 1.")
    steps: _Number | None = None
    process: _Number | None = Field(default=None, description="The running process, from 1, of a job with repeats.")
    processes: _Number | None = None
    variant: Name | None = Field(default=None, description="Which of several variants runs, as in `pair 2, BASE`.")
    left_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = Field(
        default=None, description="An estimate of the time until the last process ends."
    )
    is_limit: bool = Field(default=False, description="Whether `left_s` is a time budget, which may not be used up.")

    def activity(self) -> str:
        """Name the process and the stage, which change seldom enough for a log."""
        stage = _STAGES[self.stage]
        who = f"process {_of(self.process, self.processes)}" if self.process else self.variant
        return f"{who[0].upper()}{who[1:]}: {stage[0].lower()}{stage[1:]}" if who else stage

    def sentence(self) -> str:
        step = f", step {_of(self.step, self.steps)}" if self.step else ""
        wording = " The time budget has {} left." if self.is_limit else " About {} left."
        return f"{self.activity()}{step}." + ("" if self.left_s is None else wording.format(rounded_time(self.left_s)))


def _of(number: int, total: int | None) -> str:
    # A stage can take more steps than it planned.
    return f"{number} of {total}" if total and number <= total else str(number)
