"""The options of a capture, and the program to run. Importable without torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from backspan.errors import InputError

# A signal is an event that can end a step. The kinds run from the weakest evidence to the strongest, which is an
# explicit call of `step`.
SignalKind = Literal["loader", "replay", "module", "backward", "optimizer", "step"]
StepOn = Literal["loader", "replay", "module", "backward", "optimizer"]
SIGNAL_NAMES = {
    "loader": "loader fetch",
    "replay": "CUDA graph replay",
    "module": "module call",
    "backward": "backward pass",
    "optimizer": "optimizer step",
    "step": "call of step()",
}
# A light recording times lines and backward nodes without torch's profiler. `auto` chooses it for huge graphs.
RecordingKind = Literal["auto", "full", "light"]

# Launchers that are typed by name, and the modules that they run.
_COMMANDS = {"torchrun": "torch.distributed.run", "accelerate": "accelerate.commands.accelerate_cli"}

DEFAULT_STEPS = 5
DEFAULT_DETAIL = 2
DEFAULT_RETAKE_S = 10.0
RETAKE_VARIABLE = "BACKSPAN_RETAKE_SECONDS"
NO_PACKAGE = "none"
# These variables make Inductor record each kernel's source, show C++ kernels to the profiler, and bypass its cache.
COMPILED_LINES_VARIABLES = {
    "INDUCTOR_PROVENANCE": "2",
    "TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE": "1",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
}


def _retake_s() -> float:
    text = os.environ.get(RETAKE_VARIABLE) or DEFAULT_RETAKE_S
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{RETAKE_VARIABLE} must be a number of seconds, not {text!r}.") from None


@dataclass(frozen=True)
class Options:
    """How many steps each stage takes. `None` means the default, or fewer where the graph is huge."""

    warmup: int = 3
    baseline: int = 5
    steps: int | None = None
    detail: int | None = None
    step_on: SignalKind | None = None
    # The installed packages whose lines count. `None` means all.
    packages: Sequence[str] | None = None
    # Whether a script that is stopped early runs its `except` and `finally` blocks and its exit handlers.
    run_exit_handlers: bool = False
    recording: RecordingKind = "auto"
    # How long to wait for a step before the capture ends with what it has. `None` fits it to the loop.
    patience_s: float | None = None
    # How long to take further steps in place of those that other load spoiled. It is a setting of the machine.
    retake_s: float = field(default_factory=_retake_s)
    # The modules to run under activation checkpointing, which the script itself does not do.
    checkpoint: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, least in (("warmup", 0), ("baseline", 0), ("steps", 1), ("detail", 1)):
            count = getattr(self, name)
            if count is not None and count < least:
                raise InputError(f"{name} must be at least {least}, not {count}.")
        if self.recording not in get_args(RecordingKind):
            raise InputError(f"recording must be auto, full or light, not {self.recording!r}.")
        if self.patience_s is not None and not self.patience_s > 0:
            raise InputError(f"The patience must be more than 0 seconds, not {self.patience_s}.")
        if self.packages is not None:
            object.__setattr__(self, "packages", package_names(self.packages))


def package_names(given: Sequence[str]) -> tuple[str, ...]:
    """Validate the names and return them as a tuple. A single string is one name, and `none` gives no names."""
    names = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
    if NO_PACKAGE in names and len(set(names)) > 1:
        raise InputError(f"The package {NO_PACKAGE!r} means that no package counts, so it cannot stand beside others.")
    checked = []
    for name in names:
        if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
            raise InputError(f"Name a package as you import it, like pytorch_lightning or timm.models, not {name!r}.")
        if name.partition(".")[0] == "torch":
            raise InputError(f"The package {name!r} cannot count: ops are charged to the lines that call torch.")
        checked += [name] if name != NO_PACKAGE else []
    return tuple(checked)


@dataclass(frozen=True)
class Target:
    """The program to run: a script, a module, or a script's function that returns a workload."""

    kind: Literal["script", "module", "function"]
    source: str
    function: str = ""
    args: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, text: str, args: list[str], *, is_module: bool = False) -> "Target":
        if is_module:
            return cls("module", text, args=args)
        if text in _COMMANDS:
            return cls("module", _COMMANDS[text], args=args)
        path, _, function = text.rpartition(":")
        if path.endswith((".py", ".jl")) and function.isidentifier():
            return cls("function", path, function, args)
        return cls("script", text, args=args)

    @property
    def is_julia(self) -> bool:
        return self.kind != "module" and self.source.endswith(".jl")

    @property
    def text(self) -> str:
        """The form that `parse` reads."""
        return f"{self.source}:{self.function}" if self.function else self.source

    @property
    def command(self) -> list[str]:
        return [*(["-m"] if self.kind == "module" else []), self.text, *self.args]

    @property
    def default_name(self) -> str:
        if self.source in _COMMANDS.values() and (script := next((it for it in self.args if it.endswith(".py")), None)):
            return Target("script", script).default_name
        if self.kind == "module":
            return self.source
        stem = self.source.rstrip("/").rpartition("/")[2].removesuffix(".py").removesuffix(".jl")
        return f"{stem}.{self.function}" if self.function else stem
