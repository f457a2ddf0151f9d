"""Measures the whole of `backspan run`, with its defaults, against the bare script, in turns and in fresh processes.

    python benchmarks/whole_capture.py {huge,ordinary,allocator} [--runs N] [--script FILE]...

huge       The interpolation at two sizes, against five bare steps: time, and the peak memory of all processes.
ordinary   Ordinary models, against as many bare steps as the capture took.
allocator  Scripts that make many large gradients: the profiled step against the bare one, and the verdicts.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from backspan.packaged.folders import bundled
from processes import BACKSPAN, Cost, interleaved

_COST = Path(__file__).parent / "cost"
_DEFAULT_SCRIPTS = {
    "huge": [],
    "ordinary": ["encoder", "gpt2", "resnet"],
    "allocator": ["packed_lstm", "time_loop", "slice_writes"],
}
# The second has ten times the nodes of the first.
_SIDES = (128, 405)
_CAPTURED_STEPS = 16


def bare(steps: int, scratch: Path, *script: object) -> list[object]:
    return [sys.executable, _COST / "bare.py", steps, scratch / "steps.json", *script]


def captured(scratch: Path, *script: object) -> list[object]:
    return [BACKSPAN, "run", "--json", "--out", scratch / "run.backspan", *script]


def watched(command: Sequence[object]) -> tuple[Cost, str]:
    """Run the command, and return its output and its cost. The memory is that of all its processes together."""
    began, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(one.memory_info().rss for one in family))
            time.sleep(0.05)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}")
        output.seek(0)
        return Cost(time.perf_counter() - began, peak_bytes / 1e6), output.read()


def verdict(report: dict[str, Any]) -> str:
    alarms = (f"{one['kind']} at line {one['line']}" for one in report["findings"] if one["severity"] != "info")
    return f"{report['diagnosis']['verdict']}: {', '.join(alarms)}"


def huge(runs: int, scratch: Path) -> None:
    costs = []
    for side in _SIDES:
        script = bundled("examples") / "interpolation.py", "--side", side
        rounds = [(watched(bare(5, scratch, *script)), watched(captured(scratch, *script))) for _ in range(runs)]
        plain, ours = (
            Cost(*(statistics.median(getattr(cost, key) for cost, _ in each) for key in ("seconds", "megabytes")))
            for each in zip(*rounds, strict=True)
        )
        costs.append((plain, ours))
        report, file_bytes = json.loads(rounds[-1][1][1]), (scratch / "run.backspan").stat().st_size
        print(f"{report['gradient']['nodes']:,.0f} nodes: five bare steps {plain}, backspan run {ours}")
        print(f"  {ours.seconds / plain.seconds:.2f}× the time, {ours.megabytes / plain.megabytes:.2f}× the memory")
        print(f"  a run file of {file_bytes / 1e6:.1f} MB; {verdict(report)}", flush=True)
    for name, small, large in zip(("bare", "backspan run"), *costs, strict=True):
        time_growth, memory_growth = large.seconds / small.seconds, large.megabytes / small.megabytes
        print(f"{name} grows {time_growth:.2f}× in time, {memory_growth:.2f}× in memory")


def ordinary(script: Path, runs: int, scratch: Path) -> None:
    plain, ours = interleaved([bare(_CAPTURED_STEPS, scratch, script), captured(scratch, script)], runs)
    ratio = ours.seconds / plain.seconds
    print(f"{script.stem}: bare {plain.seconds:.2f} s, backspan run {ours.seconds:.2f} s, {ratio:.2f}×", flush=True)


def allocator(script: Path, runs: int, scratch: Path) -> None:
    bare_us, reports = [], []
    for _ in range(runs):
        watched(bare(_CAPTURED_STEPS, scratch, script))
        bare_us.append(1e6 * statistics.median(json.loads((scratch / "steps.json").read_text())))
        reports.append(json.loads(watched(captured(scratch, script))[1]))
    usual_us = statistics.median(bare_us)
    spread = f"{min(bare_us) / 1e3:.0f} to {max(bare_us) / 1e3:.0f}"
    print(f"{script.stem}: the bare step takes {usual_us / 1e3:.0f} ms ({spread})")
    for name, key in (("profiled", "median_us"), ("unprofiled", "unprofiled_median_us")):
        ratios = [report["steps"][key] / usual_us for report in reports]
        print(f"  {name} / bare {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    for text, count in Counter(map(verdict, reports)).items():
        print(f"  {count} of {runs}: {text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=_DEFAULT_SCRIPTS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--script", type=Path, action="append", help="a script with an optimizer, in place of the usual"
    )
    options = parser.parse_args()
    scripts = options.script or [_COST / "scripts" / f"{name}.py" for name in _DEFAULT_SCRIPTS[options.figure]]
    with tempfile.TemporaryDirectory() as scratch:
        if options.figure == "huge":
            huge(options.runs, Path(scratch))
        for script in scripts:
            (ordinary if options.figure == "ordinary" else allocator)(script, options.runs, Path(scratch))


if __name__ == "__main__":
    main()
