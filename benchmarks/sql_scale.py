"""The peak memory of `backspan sql` on a trace of 10 million events, beside that of `backspan report`.

    BACKSPAN_TRACES=FOLDER python benchmarks/sql_scale.py [--events N] [--cpu] [--keep FOLDER]

The trace repeats a real GPU trace, or a CPU trace recorded here, with its times and ids moved on.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

from processes import BACKSPAN, measure, real_trace
from scaling import repeat

TRACE = "a100_resnet_ddp.json.gz"
QUERIES = {
    "events by kind and name": "select kind, name, count(*), sum(duration_us) from events group by all",
    "charges by step and op": "select step, op, phase, sum(us) from charges group by all",
    "charges with the report": "select op, sum(us / steps) from charges join summary using (rank) group by all",
    "events with their parents": "select parent.name, sum(child.duration_us) from events child "
    "join events parent on child.parent_id = parent.id group by all",
}


def cpu_trace(scratch: Path) -> bytes:
    from against_key_averages import record

    record(100_000).export_chrome_trace(str(scratch / "recorded.json"))
    return (scratch / "recorded.json").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--keep", type=Path, help="write the trace here, or use the one that is")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = (options.keep or Path(scratch)) / f"{options.events}{'-cpu' * options.cpu}.json"
        if not path.exists():
            trace = cpu_trace(Path(scratch)) if options.cpu else gzip.decompress(real_trace(TRACE).read_bytes())
            repeat(trace, -(-options.events // trace.count(b'"ph": "X"')), path)
        print(f"{options.events:,} events in {path.stat().st_size / 1e6:,.0f} MB of JSON")
        report = measure(BACKSPAN, "report", path)
        print(f"{'backspan report':26} {report}", flush=True)
        for name, query in QUERIES.items():
            cost = measure(BACKSPAN, "sql", "--json", query, path)
            print(f"{name:26} {cost}: {cost.megabytes / report.megabytes:.2f} times the report's memory", flush=True)


if __name__ == "__main__":
    main()
