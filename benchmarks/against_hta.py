"""`backspan report` beside HolisticTraceAnalysis loading the same trace and computing its temporal breakdown.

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

PEER = "HolisticTraceAnalysis==0.5.0"
PEER_PROGRAM = """
import sys
from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False))
"""


def install_peer(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", PEER], check=True)
    return folder / "bin/python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--peer", type=Path, help=f"an interpreter that has {PEER}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as traces, tempfile.TemporaryDirectory() as environment:
        trace = shutil.copy(real_trace(), traces)
        peer = options.peer or install_peer(Path(environment))
        commands = [[BACKSPAN, "report", trace], [peer, "-c", PEER_PROGRAM, traces]]
        interleaved(commands, 1)
        ours, theirs = interleaved(commands, options.repeats)
    print(f"backspan report        {ours}\nHolisticTraceAnalysis  {theirs}")
    print(
        f"{theirs.seconds / ours.seconds:.1f} times as fast, in {ours.megabytes / theirs.megabytes:.2f} of the memory"
    )


if __name__ == "__main__":
    main()
