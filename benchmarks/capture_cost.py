"""Measures a capture's overhead and the accuracy of its figures, against the bare script.

    python benchmarks/capture_cost.py {steps,sampling,modules,identity} [--workload NAME]... [--side N] [--seconds S]

Every process is fresh and has one thread. A figure is the median of paired ratios, with its 95% interval.
`steps` needs a graph that is not recorded lightly, so `--side` must be 54 at most for it.
"""

import argparse
import gc
import importlib
import os
import tempfile
from pathlib import Path

FIGURES = {"steps": "step_times", "sampling": "sampling", "modules": "module_times", "identity": "identity"}


def main() -> None:
    # Torch reads these when it is imported.
    os.environ.update(OMP_NUM_THREADS="1", KINETO_LOG_LEVEL="6", TORCH_CPP_LOG_LEVEL="ERROR")
    from cost.pairs import Budget
    from cost.workloads import NAMES, Workload

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=FIGURES)
    parser.add_argument("--workload", choices=NAMES, action="append", help="by default all")
    parser.add_argument("--side", type=int, default=32, help="the interpolation has side × side points")
    parser.add_argument("--seconds", type=float, default=50, help="to spend on each workload")
    parser.add_argument("--least-pairs", type=int, default=1, help="to take even so; an interval needs 6")
    options = parser.parse_args()
    if options.least_pairs < 1 or options.side < 1:
        parser.error("--least-pairs and --side must be at least 1")

    figure = importlib.import_module(f"cost.{FIGURES[options.figure]}")
    # Each fork would otherwise import these again. An optimizer imports the first, and torch.profiler the second.
    for name in ("torch._dynamo", "torch._inductor.config", "backspan.api", "backspan.pipeline"):
        importlib.import_module(name)
    # The collector's first passes in a fork would copy every page of this process.
    gc.collect()
    gc.freeze()
    for name in options.workload or NAMES:
        workload = Workload.named(name, options.side)
        print(workload.name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            for line in figure.measure(workload, Budget(options.seconds, options.least_pairs), Path(scratch)):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
