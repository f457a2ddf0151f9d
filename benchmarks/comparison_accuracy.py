"""How often the gate and `backspan bisect` are right, with their default options, and how long they take.

    python benchmarks/comparison_accuracy.py [--same N] [--planted N] [--bisect N] [--busy] [--minutes M]

A trial of the gate is `backspan run --against-rev HEAD --fail-slower 5 train.py` on a 20 ms step, in a working tree
that is unchanged or has one line that makes the step 10% slower. A trial of bisect hides a 15% commit among 16.
The slowdowns are sized first, by processor time, with all variants in turns in one process. The kinds of trial are
mixed, and the totals are printed after each, so the benchmark can be stopped at any time.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from processes import BACKSPAN

STEP_S = 0.02
COMMITS = 16
SCRIPT = """\
import torch
from torch import nn

THREADS, BATCH, ROWS = {threads}, {batch}, {rows}
torch.set_num_threads(THREADS or torch.get_num_threads())
layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(6))
norm = nn.LayerNorm(256)
batch, table = torch.randn(BATCH, 256), torch.randn(4 * BATCH, 256)
optimizer = torch.optim.SGD([*layers.parameters(), *norm.parameters()], lr=0.001)


def step():
    optimizer.zero_grad()
    hidden = torch.tanh(layers[0](batch))
    hidden = nn.functional.gelu(layers[1](hidden))
    hidden = norm(layers[2](hidden))
    hidden = hidden + layers[3](table[:ROWS]).tanh().mean(0)  # planted
    hidden = torch.relu(layers[4](hidden))
    loss = layers[5](hidden).square().mean()
    loss.backward()
    optimizer.step()


while __name__ == "__main__":
    step()
"""
LINE = next(number for number, text in enumerate(SCRIPT.splitlines(), 1) if text.endswith("# planted"))
# It ends by itself if this process is killed.
BUSY_LOOP = "import os\nparent = os.getppid()\nwhile os.getppid() == parent:\n    sum(range(100_000))"


def step_times_s(sizes: list[tuple[int, int]], rounds: int) -> list[float]:
    """Time each batch size and number of rows, on one thread."""
    scripts: list[dict[str, Any]] = [{"__name__": "sizing"} for _ in sizes]
    for script, (batch, rows) in zip(scripts, sizes, strict=True):
        exec(SCRIPT.format(threads=1, batch=batch, rows=rows), script)
    times_s: list[list[float]] = [[] for _ in sizes]
    for _ in range(rounds):
        for script, found in zip(scripts, times_s, strict=True):
            began = time.thread_time()
            script["step"]()
            found.append(time.thread_time() - began)
    # The ratios within a round are free of the machine's drift.
    first = statistics.median(times_s[0])
    return [first * statistics.median(map(float.__truediv__, found, times_s[0])) for found in times_s]


def size_scripts(threads: int) -> dict[int, str]:
    """Return the script for a slowdown of 0, 10 and 15 percent."""
    batch = round(1024 * STEP_S / step_times_s([(1024, 256)], 15)[0])
    least = batch // 4
    usual_s, larger_s = step_times_s([(batch, least), (batch, least + batch)], 40)
    rows = {percent: least + round(batch * percent / 100 * usual_s / (larger_s - usual_s)) for percent in (0, 10, 15)}
    # The cost of a row depends a little on their number, so the sizes are corrected once.
    usual_s, *slow_s = step_times_s([(batch, count) for count in rows.values()], 60)
    for percent, one_s in zip((10, 15), slow_s, strict=True):
        rows[percent] = least + round((rows[percent] - least) * percent / 100 / (one_s / usual_s - 1))
    usual_s, *slow_s = step_times_s([(batch, count) for count in rows.values()], 60)
    slower = " and ".join(f"{one / usual_s - 1:.1%}" for one in slow_s)
    print(f"The step takes {1e3 * usual_s:.1f} ms on one thread, and the planted ones {slower} more.", flush=True)
    return {percent: SCRIPT.format(threads=threads, batch=batch, rows=count) for percent, count in rows.items()}


def git(folder: Path, *args: str) -> str:
    command = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder: Path, scripts: list[str]) -> list[str]:
    git(folder, "init", "--quiet")
    commits = []
    for number, script in enumerate(scripts):
        (folder / "train.py").write_text(f"{script}# Version {number}\n")
        git(folder, "add", "train.py")
        git(folder, "commit", "--quiet", "--message", f"Version {number}")
        commits.append(git(folder, "rev-parse", "HEAD"))
    return commits


def backspan(folder: Path, *args: str) -> tuple[int, Any]:
    done = subprocess.run([BACKSPAN, args[0], "--json", *args[1:]], cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"backspan gave no answer:\n{done.stderr}")
    return done.returncode, json.loads(done.stdout)


def gate_trial(folder: Path, base: str, new: str) -> tuple[list[str], str]:
    """Return what to count the trial as, and its details."""
    commit_all(folder, [base])
    if new != base:
        (folder / "train.py").write_text(f"{new}# Version 0\n")
    status, found = backspan(folder, "run", "--against-rev", "HEAD", "--fail-slower", "5", "train.py")
    counts = [{0: "passed", 1: "stopped", 3: "undecided"}[status]]
    if new == base:
        counts += ["false alarms"] * (status == 1 or found["verdict"] in ("faster", "slower"))
        counts += ["with a significant line"] * any(row["significant"] for row in found["lines"])
    else:
        counts += ["stopped with its line first"] * (status == 1 and found["lines"][0]["line"] == LINE)
    low, high = found["interval"]
    return counts, f"{found['ratio']:.3f} ({low:.3f} to {high:.3f}) from {found['new']['processes']} pairs"


def bisect_trial(folder: Path, fast: str, slow: str, chance: random.Random) -> tuple[list[str], str]:
    planted = chance.randint(1, COMMITS)
    commits = commit_all(folder, [fast if number < planted else slow for number in range(COMMITS + 1)])
    _, found = backspan(folder, "bisect", commits[0], commits[-1], "train.py")
    counts = ["found" if found["commit"] == commits[planted] else "wrong" if found["commit"] else "no answer"]
    counts += ["with its line first"] * (counts == ["found"] and found["comparison"]["lines"][0]["line"] == LINE)
    return counts, f"commit {planted}, {len(found['trials'])} commits tried"


@dataclass
class Totals:
    title: str
    counts: Counter[str]
    seconds: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.counts.items())
        times = f"median {statistics.median(self.seconds):.0f} s, longest {max(self.seconds):.0f} s"
        return f"{self.title}, {len(self.seconds)} trials: {counts}; {times}"


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.ExitStack() as stack:
        for _ in range(cores):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY_LOOP]))
            stack.callback(process.kill)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--same", type=int, default=40, help="trials of the gate on unchanged code")
    parser.add_argument("--planted", type=int, default=20, help="trials of the gate on the 10%% slowdown")
    parser.add_argument("--bisect", type=int, default=10, help="trials of bisect")
    parser.add_argument("--busy", action="store_true", help="run one busy process for each core meanwhile")
    parser.add_argument("--threads", type=int, default=1, help="the script's threads, or 0 for torch's default")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no trial after this long")
    parser.add_argument("--keep", type=Path, help="leave each trial's repository and run files in this folder")
    options = parser.parse_args()
    scripts, chance = size_scripts(options.threads), random.Random(0)
    totals = {
        "same": Totals("Same code", Counter({"false alarms": 0})),
        "planted": Totals("10% slower", Counter({"stopped with its line first": 0, "passed": 0})),
        "bisect": Totals("Bisect", Counter({"found": 0})),
    }
    order = sorted(
        ((at + 0.5) / count, kind) for kind in totals for count in [vars(options)[kind]] for at in range(count)
    )
    deadline = time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as scratch, busy_cores() if options.busy else contextlib.nullcontext():
        for _, kind in order:
            if (began := time.monotonic()) > deadline:
                break
            folder = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=options.keep or scratch))
            if kind == "bisect":
                counts, details = bisect_trial(folder, scripts[0], scripts[15], chance)
            else:
                counts, details = gate_trial(folder, scripts[0], scripts[10 if kind == "planted" else 0])
            totals[kind].counts.update(counts)
            totals[kind].seconds.append(time.monotonic() - began)
            print(f"\n{kind}: {', '.join(counts)}; {details}; {totals[kind].seconds[-1]:.0f} s")
            print("\n".join(f"  {one}" for one in totals.values() if one.seconds), flush=True)


if __name__ == "__main__":
    main()
