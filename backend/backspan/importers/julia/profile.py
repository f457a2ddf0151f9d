"""Sampled stacks, as every Julia format gives them."""

from dataclasses import dataclass, field

from backspan.errors import LimitError
from backspan.recording import Ints

MAX_SAMPLES = 20_000_000
# Over all distinct stacks.
MAX_STACK_FRAMES = 100_000_000


@dataclass(frozen=True)
class Frame:
    name: str
    file: str
    # 0 or less where it is unknown.
    line: int
    is_c: bool = False
    # The rule whose definition holds the line, such as `rrule(*)`.
    rule: str | None = None
    # In Zygote's generated code: the function whose pass it runs. Its file is empty where that is unknown.
    owner: "Frame | None" = None
    # The call with its arguments' types, where the format has that.
    signature: str = ""


@dataclass
class Profile:
    frames: list[Frame]
    # Into `frames`, root first.
    stacks: list[list[int]]
    # Into `stacks`: an entry for each run of equal samples, in order of time where the format has one.
    stack: Ints
    count: Ints
    version: tuple[int, int] | None = None
    warnings: list[str] = field(default_factory=list)


def check_size(samples: int, stack_frames: int) -> None:
    if samples > MAX_SAMPLES or stack_frames > MAX_STACK_FRAMES:
        raise LimitError(
            f"The profile is over the limit of {MAX_SAMPLES:,} samples or {MAX_STACK_FRAMES:,} frames in its stacks."
        )
