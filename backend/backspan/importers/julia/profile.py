"""The sampled stacks that every Julia format is first read into."""

from dataclasses import dataclass, field, replace

from backspan.errors import LimitError
from backspan.model.columns import Ints
from backspan.model.text import MAX_TEXT_CHARS, shortened

# The limit on a decompressed tree or pprof file.
MAX_FILE_BYTES = 64 << 20
MAX_SAMPLES = 20_000_000
# The limit on the frames of all distinct stacks together.
MAX_STACK_FRAMES = 20_000_000
# This limit applies separately to distinct stacks, to distinct frames and to a tree's rows.
MAX_ENTRIES = 500_000
MAX_CALL_PATHS = 1_000_000


@dataclass(frozen=True)
class Frame:
    name: str
    file: str
    # The line is 0 or less where it is unknown.
    line: int
    is_c: bool = False
    # The rule whose definition holds the line, such as `rrule(*)`.
    rule: str | None = None
    # For a frame of Zygote's generated code, the function being differentiated. That function's file is empty where it
    # is unknown.
    owner: "Frame | None" = None
    # The call with its arguments' types, where the format has that.
    signature: str = ""


@dataclass
class Profile:
    frames: list[Frame]
    # Each stack lists indexes into `frames`, root first.
    stacks: list[list[int]]
    # For each run of equal samples, its index into `stacks` and its length. The runs are in order of time if the format
    # records that.
    stack: Ints
    count: Ints
    version: tuple[int, int] | None = None
    warnings: list[str] = field(default_factory=list)
    # For each file and line that never ran, the first line of its function.
    unreached: dict[tuple[str, int], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_entries(max(len(self.frames), len(self.stacks)))
        self.frames = list(map(_shortened, self.frames))


def _shortened(frame: Frame) -> Frame:
    if max(len(frame.name), len(frame.file), len(frame.rule or "")) > MAX_TEXT_CHARS:
        rule = frame.rule and shortened(frame.rule)
        frame = replace(frame, name=shortened(frame.name), file=shortened(frame.file), rule=rule)
    if (owner := frame.owner) and max(len(owner.name), len(owner.file), len(owner.rule or "")) > MAX_TEXT_CHARS:
        frame = replace(frame, owner=_shortened(replace(owner, owner=None)))
    return frame


def too_large() -> LimitError:
    return LimitError(f"The Julia profile is over the limit of {MAX_FILE_BYTES >> 20} MiB. Profile for less time.")


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise LimitError(f"The profile is over the limit of {MAX_ENTRIES:,} rows, distinct stacks or distinct frames.")


def check_size(samples: int, stack_frames: int) -> None:
    if samples > MAX_SAMPLES or stack_frames > MAX_STACK_FRAMES:
        raise LimitError(
            f"The profile is over the limit of {MAX_SAMPLES:,} samples or {MAX_STACK_FRAMES:,} frames in its stacks."
        )
