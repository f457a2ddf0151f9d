"""From a stopped profiler to the per-op table: `backspan.report(profiler)`, export included, beside `key_averages()`.

    python benchmarks/against_key_averages.py [--repeats N] [--events N]

Each is timed in a fresh process that has just recorded the same steps. Backspan's time includes importing it.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from typing import Any


def record(events: int) -> Any:
    """Training steps of a small transformer, until they have run about this many ops."""
    import torch

    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(torch.ones(2, 8, 16)).sum().backward()
        optimizer.step()

    step()
    with torch.profiler.profile() as sample:
        step()
    with torch.profiler.profile() as profiler:
        for _ in range(-(-events // sum(row.count for row in sample.key_averages()))):
            step()
    return profiler


def time_one(tool: str, events: int) -> None:
    profiler = record(events)
    began = time.perf_counter()
    if tool == "torch":
        calls = sum(row.count for row in profiler.key_averages())
    else:
        import backspan

        report = backspan.report(profiler)
        calls = round(sum(row.calls for row in report.self_times) * report.steps.count)
    print(json.dumps([time.perf_counter() - began, calls]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--events", type=int, default=400_000)
    parser.add_argument("--only", choices=("backspan", "torch"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        time_one(options.only, options.events)
        return
    results: dict[str, list[list[float]]] = {"backspan": [], "torch": []}
    for _ in range(options.repeats):
        for tool, found in results.items():
            command = [sys.executable, __file__, "--only", tool, "--events", str(options.events)]
            found.append(json.loads(subprocess.run(command, check=True, capture_output=True).stdout))
    seconds = {tool: statistics.median(one[0] for one in found) for tool, found in results.items()}
    for tool, found in results.items():
        print(f"{tool:9} {seconds[tool]:6.2f} s for {found[0][1]:,} calls")
    print(f"{seconds['torch'] / seconds['backspan']:.1f} times as fast")


if __name__ == "__main__":
    main()
