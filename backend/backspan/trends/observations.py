"""What the recorder hands to the tracker."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from backspan.model.watch import CodePlace

Activity = Literal["other", "backward", "collective", "loader", "saving", "optimizer", "compiling", "gc"]
# A rank that is ahead of the others waits for them in these.
WAITING: tuple[Activity, ...] = ("backward", "collective")
Lines = tuple[CodePlace, ...]
# The first that is a part of a library's file name says what that file does.
_ACTIVITIES: tuple[tuple[str, Activity], ...] = (
    ("/torch/distributed/checkpoint/", "saving"),
    ("/torch/serialization.py", "saving"),
    ("/safetensors/", "saving"),
    ("/torch/distributed/distributed_c10d.py", "collective"),
    ("/torch/distributed/fsdp/", "collective"),
    ("/torch/nn/parallel/distributed.py", "collective"),
    ("/torch/autograd/graph.py", "backward"),
    ("/torch/utils/data/", "loader"),
    ("/torch/optim/", "optimizer"),
    ("/torch/_dynamo/convert_frame.py", "compiling"),
)


def activity_of(filename: str) -> Activity | None:
    return next((what for part, what in _ACTIVITIES if part in f"/{filename}"), None)


class Stack(NamedTuple):
    """The program's lines, outermost first, and what the innermost has called."""

    lines: Lines
    activity: Activity

    @property
    def place(self) -> CodePlace | None:
        """The innermost line of the program's own, or else of a package."""
        own = (place for place in reversed(self.lines) if not place.is_library)
        return next(own, self.lines[-1] if self.lines else None)


@dataclass
class StepSamples:
    """The stacks that were seen in one step, each weighted by the time since the sample before."""

    us: Counter[Stack] = field(default_factory=Counter)
    count: int = 0
    # The part of the first sample's weight that passed before the step began.
    earlier_us: int = 0


@dataclass
class Batch:
    """Consecutive steps. The dictionaries are keyed by step."""

    first_step: int
    # A step that was not timed has 0.
    durations_us: list[float]
    samples: dict[int, StepSamples] = field(default_factory=dict)
    collecting_us: dict[int, float] = field(default_factory=dict)
    # Resident and device bytes.
    memory: dict[int, tuple[int | None, int | None]] = field(default_factory=dict)
    # The share of this time in which the training thread was ready to run and had no core.
    queued_share: float = 0.0


@dataclass
class Growth:
    """A variable that has grown at every look."""

    name: str
    # The lines that add to it.
    places: list[CodePlace]
    # None for an autograd graph, whose size is not known.
    bytes_per_step: float | None
    holds_graphs: bool = False
