"""Builds the command and environment of a captured process, and reads how it ended."""

import os
import shutil
import sys
from pathlib import Path

from backspan import julia
from backspan.bench.request import BenchRequest
from backspan.capture.request import Outcome, Request
from backspan.errors import InputError

_BOOT = Path(__file__).resolve().parents[1] / "capture" / "boot.py"
_BENCH_BOOT = _BOOT.parents[1] / "bench" / "boot.py"


def capture_command(request: Request, folder: Path, python: str | None = None) -> list[str]:
    """Write the request into the scratch `folder`, and return the command that carries it out."""
    if request.target.is_julia:
        request.write(folder)
        return julia.capture_command(request, folder)
    return _command(_BOOT, request, folder, python)


def bench_command(request: BenchRequest, folder: Path, python: str | None = None) -> list[str]:
    if request.target.is_julia:
        julia.find_julia()
    return _command(_BENCH_BOOT, request, folder, python)


def _command(boot: Path, request: Request | BenchRequest, folder: Path, python: str | None) -> list[str]:
    interpreter = find_interpreter(python)
    request.write(folder)
    return [interpreter, str(boot), str(folder)]


def find_interpreter(python: str | None) -> str:
    interpreter = shutil.which(python) if python else sys.executable
    if interpreter is None:
        raise InputError(f"The interpreter {python!r} does not exist or is not executable.")
    # The path is absolute because a job starts in its own folder. Resolving links would leave a virtual environment.
    return str(Path(interpreter).absolute())


def capture_environment() -> dict[str, str]:
    """Return this process's environment without Backspan's own settings, which may hold a token."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BACKSPAN_")}
    # The profiler otherwise logs its starts and stops, and frees of older memory, into the script's output.
    return {"KINETO_LOG_LEVEL": "6", "TORCH_CPP_LOG_LEVEL": "ERROR", "PYTHONUNBUFFERED": "1", **inherited}


def read_outcome(folder: Path, returncode: int) -> Outcome:
    """Return the outcome that the process recorded, or else one that is derived from its exit status."""
    return Outcome.read(folder) or Outcome.of_exit(returncode)
