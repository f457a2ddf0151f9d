"""`backspan report` beside HolisticTraceAnalysis: its temporal breakdown, and its critical path of one step.

    BACKSPAN_TRACES=FOLDER python benchmarks/against_hta.py [--repeats N] [--peer PYTHON]

Without --peer, the peer is installed from PyPI into a temporary environment of its own.
"""

import argparse
import shutil
import subprocess
import tempfile
import venv
from pathlib import Path

from processes import BACKSPAN, interleaved, real_trace

# Its critical path fails on pandas 3.
PEER = ["HolisticTraceAnalysis==0.5.0", "pandas<3"]
LOADING = """
import os, sys
os.environ["CRITICAL_PATH_ADD_ZERO_WEIGHT_LAUNCH_EDGE"] = "1"
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis(trace_dir=sys.argv[1])
"""
# Each comparison has its trace, and what the peer does once it has loaded that.
COMPARISONS = {
    "temporal breakdown": ("v100_compiled_training.json.gz", "print(trace.get_temporal_breakdown(visualize=False))"),
    "critical path of one step": (
        "v100_resnet_epoch_nanoseconds.json.gz",
        "print(trace.critical_path_analysis(rank=0, annotation='ProfilerStep', instance_id=1)[0].summary())",
    ),
}


def install_peer(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *PEER], check=True)
    return folder / "bin/python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--peer", type=Path, help=f"an interpreter that has {' and '.join(PEER)}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as environment:
        peer = options.peer or install_peer(Path(environment))
        for title, (name, analysis) in COMPARISONS.items():
            with tempfile.TemporaryDirectory() as traces:
                trace = shutil.copy(real_trace(name), traces)
                commands = [[BACKSPAN, "report", trace], [peer, "-c", LOADING + analysis, traces]]
                interleaved(commands, 1)
                ours, theirs = interleaved(commands, options.repeats)
            print(f"{name}\n  backspan report        {ours}\n  HolisticTraceAnalysis  {theirs}  ({title})")
            speed, memory = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
            print(f"  {speed:.1f} times as fast, in {memory:.2f} of the memory")


if __name__ == "__main__":
    main()
