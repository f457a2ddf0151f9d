"""How `backspan report` grows with a trace: 2 GB beside a tenth of it, and that tenth with one damaged event.

    BACKSPAN_TRACES=FOLDER python benchmarks/scaling.py [--repeats N] [--keep FOLDER]

The traces repeat a real GPU trace, and a CPU trace recorded here, with their times and ids moved on.
"""

import argparse
import gzip
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import BACKSPAN, interleaved, real_trace

LARGE_BYTES = 2 * 10**9
_NUMBER = re.compile(rb'("ts": |"correlation": |"Sequence number": |"id": |ProfilerStep#)(\d+)')


def repeat(trace: bytes, times: int, out: Path) -> None:
    first = trace.index(b"[", trace.index(b'"traceEvents"')) + 1
    last = trace.rindex(b"]")
    parts = _NUMBER.split(trace[first:last])
    keys, numbers = parts[1::3], list(map(int, parts[2::3]))
    seen: dict[bytes, list[int]] = {}
    for key, number in zip(keys, numbers, strict=True):
        seen.setdefault(key, []).append(number)
    stride = {key: max(values) - min(values) + 1 for key, values in seen.items()}
    with out.open("wb") as file:
        file.write(trace[:first])
        for index in range(times):
            parts[2::3] = (b"%d" % (number + index * stride[key]) for key, number in zip(keys, numbers, strict=True))
            file.write(b"," * (index > 0) + b"".join(parts))
        file.write(trace[last:])


def write_traces(folder: Path) -> None:
    from against_key_averages import record

    record(100_000).export_chrome_trace(str(folder / "recorded.json"))
    for kind, trace in (
        ("gpu", gzip.decompress(real_trace().read_bytes())),
        ("cpu", (folder / "recorded.json").read_bytes()),
    ):
        times = -(-LARGE_BYTES // 10 // len(trace))
        repeat(trace, times, folder / f"{kind}-small.json")
        repeat(trace, 10 * times, folder / f"{kind}-large.json")
        small = (folder / f"{kind}-small.json").read_bytes()
        (folder / f"{kind}-damaged.json").write_bytes(small.replace(b'"name": "aten::', b'"name": "C:\\a "b" ', 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="write the traces here, or use those that are")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_traces(options.write)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "cpu-damaged.json").exists():
            # In a process of its own, since a child's peak memory starts at its parent's.
            subprocess.run([sys.executable, __file__, "--write", folder], check=True)
        for kind in ("gpu", "cpu"):
            paths = [folder / f"{kind}-{size}.json" for size in ("small", "damaged", "large")]
            small, damaged, large = costs = interleaved([[BACKSPAN, "report", path] for path in paths], options.repeats)
            for path, cost in zip(paths, costs, strict=True):
                print(f"{path.stem:12} {path.stat().st_size / 1e6:6.0f} MB of JSON: {cost}")
            print(f"Ten times the events: {large.seconds / small.seconds:.1f} times the time.", end=" ")
            print(f"One damaged event: {damaged.seconds / small.seconds:.2f} times the time.\n")


if __name__ == "__main__":
    main()
