"""Where a recording came from: its recorder, command, hardware and revision."""

from dataclasses import dataclass, field
from typing import Literal

# What made a recording: Backspan's own capture of either framework, or the framework's own tools.
Recorder = Literal["torch_capture", "torch_profiler", "julia_capture", "julia_profiler", "torch_snapshot"]
OWN_CAPTURES: tuple[Recorder, ...] = ("torch_capture", "julia_capture")

# Why a recording cannot stand for a sound run: the script raised an error or exited with one, its steps ceased,
# an allocation failed, or the file has lost events.
Flaw = Literal["script_failed", "stalled", "out_of_memory", "damaged"]


@dataclass
class Origin:
    """The metadata that a file gives about its run."""

    recorder: Recorder = "torch_profiler"
    name: str | None = None
    command: list[str] | None = None
    hardware: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    git_dirty: bool | None = None
    step_on: str | None = None
    rank: int | None = None
    world_size: int | None = None
    git_branch: str | None = None
    seed: int | None = None
    # Shared by two runs whose processes took turns.
    pairing: str | None = None
    packages: list[str] | None = None
    installed_sources: list[str] = field(default_factory=list)
    written_files: list[str] | None = None
    flaw: Flaw | None = None
    compiled_lines: bool = False

    @property
    def is_own_capture(self) -> bool:
        return self.recorder in OWN_CAPTURES
