"""How far Backspan's step times are from those of the bare script and of a bare torch.profiler.

    python benchmarks/capture_cost.py [--repeats N]

Each example runs in fresh processes, interleaved, on one thread. The same steps are timed in every variant.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from backspan.bundled import bundled
from backspan.capture.options import DEFAULT_STEPS, Options
from backspan.examples import list_examples

FIRST_PROFILED = Options.warmup + Options.baseline + 1


def time_with_peer(script: str, args: list[str]) -> None:
    """Time the script's steps bare, then under torch.profiler, and print both medians."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    ticks: list[float] = []
    profiler = torch.profiler.profile()

    def tick(*_: object) -> None:
        ticks.append(time.perf_counter())
        if len(ticks) == FIRST_PROFILED - 1:
            profiler.start()
        if len(ticks) == FIRST_PROFILED + DEFAULT_STEPS:
            steps_us = [(end - start) * 1e6 for start, end in pairwise(ticks)]
            bare, profiled = steps_us[Options.warmup - 1 :][: Options.baseline], steps_us[-DEFAULT_STEPS:]
            print(json.dumps([statistics.median(bare), statistics.median(profiled)]), flush=True)
            os._exit(0)

    register_optimizer_step_post_hook(tick)
    sys.argv = [script, *args]
    runpy.run_path(script, run_name="__main__")


def last_line_of(*command: str) -> str:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()[-1]


def summary(ratios: list[float]) -> str:
    low, median, high = statistics.quantiles(ratios, n=4)
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


def compare(repeats: int, scratch: Path) -> None:
    backspan = str(Path(sys.executable).with_name("backspan"))
    print(f"Median ratio and quartiles over {repeats} pairs of processes")
    print(f"{'example':22}{'bare step':>12}  {'unprofiled / bare':24}profiled / torch.profiler")
    for example in list_examples():
        script = [str(bundled("examples") / example.file), *example.args]
        bare_us, unprofiled, profiled = [], [], []
        for _ in range(repeats):
            bare, peer = json.loads(last_line_of(sys.executable, __file__, "--peer", *script))
            steps = json.loads(last_line_of(backspan, "run", "--json", "--out", str(scratch / "run"), *script))["steps"]
            bare_us.append(bare)
            unprofiled.append(steps["unprofiled_median_us"] / bare)
            profiled.append(steps["median_us"] / peer)
        print(
            f"{example.name:22}{statistics.median(bare_us) / 1e3:9.2f} ms  {summary(unprofiled):24}{summary(profiled)}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--peer", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        time_with_peer(options.peer[0], options.peer[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(options.repeats, Path(folder))
