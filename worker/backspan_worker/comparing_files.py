"""The files through which a supervisor and the process that compares a job's variants talk."""

import json
import time
from pathlib import Path

from pydantic import BaseModel, Field

from backspan.capture.progress import Progress
from backspan.remote.job_progress import JobProgress
from backspan.remote.revision_jobs import Bisection
from backspan.remote.worker_protocol import Claim, Result

# These name files in the scratch folder. The run files are those of the base and of the new side.
BASE_CODE = "base-code"
RUN_FILES = ("base.backspan", "new.backspan")
_ORDER = "order.json"
_STATE = "state.json"


class Order(BaseModel):
    claim: Claim
    # The interpreter and the variables of the captured processes.
    python: str | None
    environment: dict[str, str]

    def write(self, scratch: Path) -> None:
        # Pydantic's own JSON refuses the surrogates that a variable of the worker may hold.
        (scratch / _ORDER).write_text(json.dumps(self.model_dump()))

    @classmethod
    def read(cls, scratch: Path) -> "Order":
        return cls(**json.loads((scratch / _ORDER).read_text()))


class State(BaseModel):
    # The titles of the running processes, by their folders.
    running: dict[Path, str] = Field(default_factory=dict)
    # When the job expects to end, in seconds since the epoch, and whether that is the end of its time budget.
    ends_at: float | None = None
    is_limit: bool = False
    bisection: Bisection | None = None
    # Set when the process is done.
    result: Result | None = None

    def write(self, scratch: Path) -> None:
        (partial := scratch / f"{_STATE}.partial").write_text(self.model_dump_json())
        partial.replace(scratch / _STATE)

    @classmethod
    def read(cls, scratch: Path) -> "State":
        try:
            return cls.model_validate_json((scratch / _STATE).read_bytes())
        except (OSError, ValueError):
            return cls()

    def progress(self) -> JobProgress:
        """Of two processes that take turns, show one that is not waiting for the other."""
        found = [(Progress.read(folder), title) for folder, title in self.running.items()]
        left_s = self.ends_at - time.time() if self.ends_at else 0
        timing = {"left_s": left_s if left_s > 0 else None, "is_limit": self.is_limit}
        if not found:
            return JobProgress.model_validate({"stage": "comparing"} | timing)
        own, title = min(found, key=lambda one: one[0].stage == "waiting")
        return JobProgress.model_validate(
            {"stage": own.stage, "step": own.step, "steps": own.steps, "variant": title} | timing
        )
