"""How the time to report on a memory snapshot grows with its entries, beside that of unpickling it alone.

python benchmarks/snapshot_scale.py [--entries N]
"""

import argparse
import pickle
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from processes import BACKSPAN, interleaved

_STACKS, _DEPTH, _LIVE_BLOCKS = 500, 30, 2000
_LOAD = "import gc, pickle, sys; gc.disable(); pickle.load(open(sys.argv[1], 'rb'))"


def snapshot_of(entries: int) -> dict[str, Any]:
    """As in torch's own, the entries share their frames."""
    chance = random.Random(0)
    frames = [{"filename": f"/code/file{at % 40}.py", "line": at, "name": "forward"} for at in range(2000)]
    stacks = [chance.sample(frames, _DEPTH) for _ in range(_STACKS)]
    trace: list[dict[str, Any]] = []
    live: dict[int, int] = {}
    while len(trace) < entries:
        address = chance.randrange(_LIVE_BLOCKS) << 24
        actions = ("free_requested", "free_completed") if address in live else ("alloc",)
        size = live.pop(address, None) or live.setdefault(address, chance.randrange(1, 1 << 24))
        for action in actions:
            entry = {"action": action, "addr": address, "size": size, "time_us": 10**15 + len(trace)}
            trace.append(entry | {"stream": 0, "frames": list(chance.choice(stacks))})
    return {"segments": [], "device_traces": [trace]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entries", type=int, default=100_000, help="those of the smaller snapshot")
    counts = [(entries := parser.parse_args().entries), 10 * entries]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{count}.pickle") for count in counts]
        for path, count in zip(paths, counts, strict=True):
            path.write_bytes(pickle.dumps(snapshot_of(count)))
        commands = [
            command for path in paths for command in ([BACKSPAN, "report", path], [sys.executable, "-c", _LOAD, path])
        ]
        small, small_load, large, large_load = interleaved(commands, 3)
        for path, cost, load in ((paths[0], small, small_load), (paths[1], large, large_load)):
            title = f"{path.stem} entries, {path.stat().st_size / 1e6:.0f} MB"
            print(f"{title}: report {cost.seconds:.2f} s, unpickling {load.seconds:.2f} s")
    print(f"Ten times the entries take {large.seconds / small.seconds:.1f} times as long.")


if __name__ == "__main__":
    main()
