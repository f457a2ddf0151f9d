"""The arguments and options that say what to profile and how. `run`, `submit` and `bench` share them."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from backspan.capture.options import DEFAULT_DETAIL, DEFAULT_STEPS, NO_PACKAGE, Target
from backspan.errors import InputError
from backspan.launch.repeats import MAX_REPEATS


class StepChoice(str, Enum):
    optimizer = "optimizer"
    backward = "backward"
    loader = "loader"
    module = "module"
    replay = "replay"


class RecordingChoice(str, Enum):
    auto = "auto"
    full = "full"
    light = "light"


Script = Annotated[str, typer.Argument(metavar="SCRIPT", help="A script, FILE:FUNCTION, or with -m a module.")]
ScriptArgs = Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to the script.")]
IsModule = Annotated[bool, typer.Option("-m", help="SCRIPT names a module, as with `python -m`.")]
LocalPython = Annotated[str | None, typer.Option(metavar="PATH", help="Run in another interpreter that has torch.")]

_STEPS = "Steps"
Warmup = Annotated[int, typer.Option(min=0, help="Steps to skip first.", rich_help_panel=_STEPS)]
Baseline = Annotated[int, typer.Option(min=0, help="Steps to time with no profiler.", rich_help_panel=_STEPS)]
Steps = Annotated[
    int | None,
    typer.Option(
        min=1, help="Steps to profile.", show_default=f"{DEFAULT_STEPS}; fewer for huge graphs", rich_help_panel=_STEPS
    ),
]
Detail = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Steps to trace for lines, modules, shapes and memory.",
        show_default=str(DEFAULT_DETAIL),
        rich_help_panel=_STEPS,
    ),
]
StepOn = Annotated[
    StepChoice | None, typer.Option(help="What ends a step.", show_default="found by watching", rich_help_panel=_STEPS)
]
Recording = Annotated[
    RecordingChoice,
    typer.Option(
        help="`light` times lines and backward nodes without torch's profiler. `auto` chooses it for huge graphs.",
        rich_help_panel=_STEPS,
    ),
]
Patience = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        help="How long to wait for a step before stopping with what was recorded.",
        show_default="30 once training has begun",
        rich_help_panel=_STEPS,
    ),
]
Checkpoint = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULES", help="Checkpoint these modules, as in model.blocks.* or model.a,model.b[0:4]."),
]
Packages = Annotated[
    list[str] | None,
    typer.Option(
        "--package",
        metavar="NAME",
        help=f"An installed package whose lines count as yours, or `{NO_PACKAGE}`. Can be repeated.",
        show_default="all but torch",
    ),
]
CompiledLines = Annotated[
    bool,
    typer.Option(
        "--compiled-lines", help="Charge torch.compile's kernels to their source lines. Its cached graphs are not used."
    ),
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="Seed for random, NumPy and torch, set before the script.")
]
Repeats = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=MAX_REPEATS,
        help="Fresh processes to run.",
        show_default="1; of two variants, until the answer is known",
    ),
]
Against = Annotated[
    str | None,
    typer.Option(metavar='"SCRIPT ARGS"', help="A base variant to run in turns with this one, and to compare it with."),
]
RunExitHandlers = Annotated[
    bool,
    typer.Option(
        "--run-exit-handlers",
        help="Stop the script with SystemExit, so that its finally blocks and exit handlers run. They may save files.",
    ),
]
NoSeed = Annotated[bool, typer.Option("--no-seed", help="Leave the random generators alone.")]


def existing_target(script: str, args: list[str] | None, is_module: bool, base: Path = Path()) -> Target:
    """Parse SCRIPT, and check that a file which it names exists, relative to `base`."""
    return require_source(Target.parse(script, args or [], is_module=is_module), base)


def require_source(target: Target, base: Path = Path()) -> Target:
    """Return `target`, or raise InputError if the file that it names does not exist relative to `base`."""
    path = base / target.source
    if target.kind != "module" and not (path / "__main__.py" if path.is_dir() else path).is_file():
        raise InputError(f"{path} is a folder with no __main__.py." if path.is_dir() else f"There is no file {path}.")
    return target


def module_names(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]
