"""Times and captures the cases, each in processes of its own and all within one deadline."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from backspan.capture.options import Options, Target
from backspan.capture.request import Outcome, Request
from backspan.launch.commands import capture_command, capture_environment, read_outcome
from gpu.cases import SCRIPT, VARIANTS, Case, Saved

# A process that hangs must leave this long for each one after it.
_RESERVED_S = 12


def capture_cases(cases: Sequence[Case], folder: Path, device: str, python: str, budget_s: float) -> None:
    jobs = [(case, variant) for case in cases for variant in (*VARIANTS, "bare")]
    deadline_s = time.monotonic() + budget_s
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as cache:
        # An empty cache makes every run take the same time, and a case's processes still share one compilation.
        environment = capture_environment() | {"TORCHINDUCTOR_CACHE_DIR": cache}
        for done, (case, variant) in enumerate(jobs, 1):
            began_s, saved = time.monotonic(), Saved(folder / case.name)
            left_s = deadline_s - began_s
            limit_s = min(case.limit_s, max(left_s - _RESERVED_S * (len(jobs) - done), 2 * _RESERVED_S), left_s)
            saved.folder.mkdir(parents=True, exist_ok=True)
            saved.write("lines", _marked_lines())
            try:
                _run_job(case, variant, saved, device, python, environment, limit_s)
            except Exception:
                traceback.print_exc()
            print(f"[{done}/{len(jobs)}] {case.name} {variant}: {time.monotonic() - began_s:.0f} s", file=sys.stderr)


def _run_job(
    case: Case, variant: str, saved: Saved, device: str, python: str, environment: dict[str, str], limit_s: float
) -> None:
    log = saved.folder / f"{variant}.log"
    if variant == "bare":
        command = [python, str(SCRIPT), case.name, device, "time", str(saved.folder / "bare.json")]
        run_limited(command, environment, log, limit_s)
        return
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        target = Target("script", str(SCRIPT), args=[case.name, device, variant])
        command = capture_command(Request(target, Options(), str(saved.run_file(variant))), Path(scratch), python)
        status = run_limited(command, environment, log, limit_s)
        timed_out = Outcome("failed", f"It was not over within {max(limit_s, 0):.0f} s.")
        saved.write(variant, asdict(timed_out if status is None else read_outcome(Path(scratch), status)))


def run_limited(command: list[str], environment: dict[str, str], log: Path, limit_s: float) -> int | None:
    """Return the exit status, or None if the time ran out. No process that the command started is left."""
    if limit_s <= 0:
        return None
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        return process.wait(limit_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _marked_lines() -> dict[str, int]:
    """Return the lines that end in a comment of one word. They are saved, since the script may change later."""
    marks = (text.rpartition("  # ") for text in SCRIPT.read_text().splitlines())
    return {word: number for number, (code, _, word) in enumerate(marks, 1) if code.strip() and word.isidentifier()}
