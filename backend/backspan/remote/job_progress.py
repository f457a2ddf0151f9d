"""How far a running job has come. Its worker sends this with each heartbeat."""

from typing import Annotated, Literal

from pydantic import Field

from backspan.capture.progress import StageName
from backspan.remote.fields import Input, Name

WorkerStage = Literal["gpu", "code", "bench", "storing"]
_Number = Annotated[int, Field(ge=0, lt=2**31)]
_STAGES: dict[StageName | WorkerStage, str] = {
    "gpu": "Waiting for a GPU",
    "code": "Getting the code",
    "bench": "Timing the strategies",
    "starting": "Starting the script",
    "warm-up": "Warming up",
    "unprofiled": "Timing with no profiler",
    "profiled": "Profiling",
    "detail": "Tracing lines",
    "loader": "Timing the data loader",
    "waiting": "Waiting",
    "writing": "Writing the run file",
    "storing": "Storing the result",
}


class JobProgress(Input):
    stage: StageName | WorkerStage
    step: _Number | None = Field(default=None, description="The stage's running step, from 1.")
    steps: _Number | None = None
    process: _Number | None = Field(default=None, description="The running process, from 1. Null if there is only one.")
    processes: _Number | None = Field(default=None, description="Null also where the job goes on until it can decide.")
    variant: Name | None = Field(default=None, description="The code that the process runs, such as `the base`.")
    left_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = Field(
        default=None, description="An estimate of the time until the last process ends."
    )

    def activity(self) -> str:
        """Name the process and the stage, which change seldom enough for a log."""
        stage = _STAGES[self.stage]
        if self.process is None:
            return stage
        variant = f" ({self.variant})" if self.variant else ""
        return f"Process {_of(self.process, self.processes)}{variant}: {stage[0].lower()}{stage[1:]}"

    def sentence(self) -> str:
        step = f", step {_of(self.step, self.steps)}" if self.step else ""
        return f"{self.activity()}{step}.{'' if self.left_s is None else f' About {_rounded(self.left_s)} left.'}"


def _of(number: int, total: int | None) -> str:
    return f"{number} of {total}" if total else str(number)


def _rounded(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
