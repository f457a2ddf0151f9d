"""Builds the commands that start the Julia programs in this folder. It imports only the standard library."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

from backspan.capture.options import Target
from backspan.capture.request import Request
from backspan.capture.stopping.halting import stopper_command
from backspan.errors import InputError

RECORDER = Path(__file__).resolve().with_name("recorder.jl")
# The name has no BACKSPAN_ prefix, because a job's processes do not inherit such variables.
_VARIABLE = "JULIA"


def find_julia() -> str:
    named = os.environ.get(_VARIABLE)
    if found := shutil.which(named or "julia"):
        return str(Path(found).absolute())
    cause = f"{_VARIABLE} names {named!r}, which is no program" if named else "Julia is not on the PATH"
    raise InputError(
        f"{cause}. Install Julia 1.10 or later from https://julialang.org/install, or set {_VARIABLE} to its path."
    )


def check(target: Target) -> None:
    if target.kind != "function":
        raise InputError(
            f"Julia code is profiled as FILE:FUNCTION, such as {target.source}:workload, where `workload()` returns "
            "a function and the tuple of its arguments."
        )


def capture_command(request: Request, folder: Path) -> list[str]:
    target, options = request.target, request.options
    counts = {"warmup": options.warmup, "baseline": options.baseline, "steps": options.steps}
    fields = {"name": target.default_name, "command": target.command, "out": request.out, "counts": counts}
    stopper = None if options.run_exit_handlers else stopper_command(folder)
    return _command("boot.jl", folder, target, seed=request.seed, stopper=stopper, **fields)


def files_that_ran(folder: Path) -> list[str]:
    """Return the paths of the user's Julia files that the capture in `folder` saw. A run file has shorter names."""
    listing = folder / "files.json"
    return list(json.loads(listing.read_text())) if listing.exists() else []


def bench_command(target: Target, seed: int | None, folder: Path) -> list[str]:
    return _command("bench.jl", folder, target, seed=seed)


def _command(program: str, folder: Path, target: Target, **fields: object) -> list[str]:
    """Write the request into `folder` as TOML, and return the command that runs the program on it."""
    check(target)
    text = "".join(toml_line(name, value) for name, value in {"target": asdict(target), **fields}.items())
    (folder / "request.toml").write_text(text, "utf-8", "replace")
    return [find_julia(), "--startup-file=no", str(RECORDER.with_name(program)), str(folder)]


def toml_line(name: str, value: object) -> str:
    """Return a TOML assignment, or an empty string for None. Julia's standard library reads TOML but not JSON."""
    return "" if value is None else f"{_toml(name)} = {_toml(value)}\n"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(toml_line(*item).rstrip("\n") for item in value.items() if item[1] is not None) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
