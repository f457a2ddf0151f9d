"""What-if's predictions beside real runs: plant two delays, predict the removal of each, and then remove it.

    python benchmarks/what_if_accuracy.py [--repeats N] [--script NAME]

The real steps are timed by the scripts themselves, with no Backspan. The capture and the variants take turns,
since the machine's speed drifts, and each figure is a median.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import BACKSPAN

SCRIPTS = Path(__file__).parent / "delays"
# Each has its title, its script, its two delays in milliseconds, and which of them is on the critical path.
CASES = [
    ("two gloo ranks", "ranks.py", (20, 50), 1),
    ("workers too slow", "loader.py", (30, 130), 1),
    ("workers keep up", "loader.py", (50, 60), 0),
]


def words(script: str, delays_ms: list[int]) -> list[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [*(launcher if script == "ranks.py" else []), script, *map(str, delays_ms)]


def output(*command: object) -> str:
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(list(map(str, command)), cwd=SCRIPTS, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def target(script: str, delay: int) -> str:
    """A worker's lines are not recorded, so its delay is removed by removing the loader's time."""
    mark = f"# {('first', 'second')[delay]}"
    lines = [
        number for number, text in enumerate((SCRIPTS / script).read_text().splitlines(), 1) if text.endswith(mark)
    ]
    return f"{script}:{lines[0]}" if lines else "data"


def predictions_us(script: str, delays_ms: list[int]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        output(BACKSPAN, "run", "--out", run_file := Path(folder, "run.backspan"), *words(script, delays_ms))
        asked = ([BACKSPAN, "what-if", "--json", "--scale", f"{target(script, at)}=0", run_file] for at in (0, 1))
        return [json.loads(output(*command))["predicted_us"] for command in asked]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--script", choices=("ranks.py", "loader.py"), help="only the cases of this script")
    options = parser.parse_args()
    print(f"{'':36}{'step':>9}{'predicted':>11}{'measured':>10}{'error, of the step':>20}")
    for title, script, delays_ms, on_path in (case for case in CASES if options.script in (None, case[1])):
        variants = [list(delays_ms), [0, delays_ms[1]], [delays_ms[0], 0]]
        rounds = [
            [
                *predictions_us(script, variants[0]),
                *(float(output(sys.executable, *words(script, one))) for one in variants),
            ]
            for _ in range(options.repeats)
        ]
        medians_us = list(map(statistics.median, zip(*rounds, strict=True)))
        predicted_us, step_us, measured_us = medians_us[:2], medians_us[2], medians_us[3:]
        for delay, (ours_us, real_us) in enumerate(zip(predicted_us, measured_us, strict=True)):
            name = f"{title}, {'on' if delay == on_path else 'off'} the path"
            times = f"{step_us / 1e3:6.1f} ms{ours_us / 1e3:8.1f} ms{real_us / 1e3:7.1f} ms"
            print(f"{name:36}{times}{(ours_us - real_us) / step_us:+20.1%}", flush=True)


if __name__ == "__main__":
    main()
