"""Checks Backspan on a GPU in under eight minutes, with only a checkout and torch.

If the folder holds the captures of an earlier run, it judges those, and needs no GPU. See docs/gpu.md.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "backend"))

from gpu.capturing import capture_cases
from gpu.cases import CASES, Case, Saved
from gpu.checks import Check, Failed, file_checks

# This leaves a minute of the eight for starting torch the first time, and for the checks.
_BUDGET_S = 420
_INDEX = "gpu_check.json"
Checks = Callable[[Case, Saved, bool], Iterator[Check]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the run files, logs and times are kept")
    parser.add_argument("--only", action="append", choices=[case.name for case in CASES], help="take only this case")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="`cpu` checks this command itself")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has torch")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    cases = [case for case in CASES if not arguments.only or case.name in arguments.only]
    if (folder / _INDEX).exists():
        print(f"Judging the captures that are already in {folder}.", file=sys.stderr)
    else:
        if arguments.device == "cuda" and (problem := _gpu_problem(arguments.python)):
            parser.error(f"{folder} holds no captures, and {arguments.python} cannot use a GPU: {problem}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _INDEX).write_text(json.dumps({"device": arguments.device, "cases": [case.name for case in cases]}))
        capture_cases(cases, folder, arguments.device, arguments.python, _BUDGET_S)
    index = json.loads((folder / _INDEX).read_text())
    if not (cases := [case for case in cases if case.name in index["cases"]]):
        parser.error(f"{folder} holds only {', '.join(index['cases'])}")
    return judge(cases, folder, on_gpu=index["device"] == "cuda")


def _gpu_problem(python: str) -> str | None:
    command = [python, "-c", "import torch; torch.ones(1, device='cuda').sum().item()"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=50)
    except subprocess.TimeoutExpired:
        # A first import from a cold disk can take this long. If it hangs, the cases will say so.
        return None
    except OSError as error:
        return str(error)
    return done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}" if done.returncode else None


def judge(cases: list[Case], folder: Path, *, on_gpu: bool) -> int:
    """Print each check's result, and return the exit status."""
    sources: list[Checks] = [file_checks]
    try:
        from gpu.report_checks import report_checks

        sources.append(report_checks)
        unchecked = ""
    except ModuleNotFoundError as error:
        unchecked = (
            f" The reports were not checked, since {error.name} is not installed. Copy {folder} to a machine that has "
            "Backspan, and run this command on it there."
        )
    counts: Counter[str] = Counter()
    for case in cases:
        print(case.name)
        for claim, check in (one for source in sources for one in source(case, Saved(folder / case.name), on_gpu)):
            result, seen = _result(check)
            counts[result] += 1
            print(f"  {result:6} {claim} ({seen})")
    print(f"{counts['ok']} passed, {counts['FAILED']} failed.{unchecked}")
    return int(bool(counts["FAILED"]))


def _result(check: Callable[[], str]) -> tuple[str, str]:
    try:
        return "ok", check()
    except Failed as failure:
        return "FAILED", str(failure)
    except Exception as error:
        # A file is missing or damaged, which must not keep the other checks from running.
        return "FAILED", f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    sys.exit(main())
