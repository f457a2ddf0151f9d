"""Times the reading of a run of many ranks: a late rank, a small upload beside it, and a second ingest service.

    python benchmarks/ingest_scale.py [late | services] [--ranks N] [--trace FILE]

Every rank is a copy of one real trace, from BACKSPAN_TRACES by default. `late` uses the server's own processes.
`services` needs BACKSPAN_DATABASE_URL, of an empty database, and BACKSPAN_BROKER_URL, and starts the ingest services.
With those two variables, `late` runs on one ingest service.
"""

import argparse
import contextlib
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from processes import BACKSPAN, real_trace, serving

SMALL = "h100_bert_inference.json.gz"
SMALL_UPLOADS = 7
IS_TEAM = bool(os.environ.get("BACKSPAN_DATABASE_URL") and os.environ.get("BACKSPAN_BROKER_URL"))


def as_rank_of(trace: Path, ranks: int) -> bytes:
    """Rewrite the trace's job and process groups to this many ranks, so that the copies' collectives are matched."""
    sizes = rb'("(?:world_size|Group size|pg_size)": ?)\d+'
    return gzip.compress(re.sub(sizes, rb"\g<1>%d" % ranks, gzip.decompress(trace.read_bytes())), 6)


def wait(is_done: Callable[[], object], every_s: float) -> None:
    while not is_done():
        time.sleep(every_s)


def wait_for_run(client: httpx.Client, run_id: str, every_s: float) -> None:
    wait(lambda: client.get(f"/runs/{run_id}").json()["status"] != "processing", every_s)
    if error := client.get(f"/runs/{run_id}").json()["error"]:
        sys.exit(error)


def send(client: httpx.Client, content: bytes, **params: str | int) -> str:
    return str(client.post("/runs", params=params, content=content, timeout=600).raise_for_status().json()["id"])


def read_s(client: httpx.Client, content: bytes, **params: str | int) -> float:
    began = time.perf_counter()
    wait_for_run(client, send(client, content, **params), 0.02)
    return time.perf_counter() - began


def check_ranks(client: httpx.Client, run_id: str, ranks: int) -> None:
    rows = client.get(f"/runs/{run_id}/report", timeout=600).json()["ranks"]
    if len(rows) != ranks or None in (row["wait_us"] for row in rows):
        sys.exit("Ranks were lost, or their collectives were not matched.")


@contextlib.contextmanager
def ingest_services(client: httpx.Client, folder: Path, count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            command = [str(BACKSPAN), "ingest", "--data-dir", str(folder)]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate)
        wait(lambda: sum(one["state"] != "offline" for one in client.get("/ingest-services").json()) >= count, 0.1)
        yield


def late(client: httpx.Client, content: bytes, ranks: int) -> None:
    small = real_trace(SMALL).read_bytes()
    alone_s = statistics.median([read_s(client, small) for _ in range(1 + SMALL_UPLOADS)][1:])
    began = time.perf_counter()
    (run_id,) = {send(client, content, group="late", rank=rank, world_size=ranks) for rank in range(ranks - 1)}
    beside_s = [read_s(client, small) for _ in range(SMALL_UPLOADS)]
    if not client.get(f"/runs/{run_id}").json()["waiting"].startswith("Reading the ranks"):
        sys.exit("The ranks were read before the small uploads were. Give more ranks.")
    wait_for_run(client, run_id, 0.25)
    whole_s = time.perf_counter() - began
    late_s = read_s(client, content, group="late", rank=ranks - 1, world_size=ranks)
    check_ranks(client, run_id, ranks)
    print(f"{ranks - 1} ranks: {whole_s:.1f} s. The late rank: {late_s:.2f} s, or 1/{whole_s / late_s:.0f} of that")
    median_s = statistics.median(beside_s)
    print(
        f"A small upload: {alone_s:.2f} s alone, and {median_s:.2f} s beside the ranks: {median_s / alone_s:.1f} times."
        f" The slowest of {SMALL_UPLOADS}: {max(beside_s) / alone_s:.1f} times"
    )


def services(client: httpx.Client, folder: Path, content: bytes, ranks: int) -> None:
    seconds = {}
    for count in (1, 2):
        (run_id,) = {send(client, content, group=f"by {count}", rank=rank, world_size=ranks) for rank in range(ranks)}
        with ingest_services(client, folder, count):
            began = time.perf_counter()
            wait_for_run(client, run_id, 0.25)
            seconds[count] = time.perf_counter() - began
        check_ranks(client, run_id, ranks)
    one_s, two_s = seconds.values()
    print(f"{ranks} ranks: {one_s:.1f} s with one ingest service and {two_s:.1f} s with two: {one_s / two_s:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=("late", "services"), default="late")
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--trace", type=Path)
    options = parser.parse_args()
    if options.what == "services" and not IS_TEAM:
        sys.exit("Set BACKSPAN_DATABASE_URL and BACKSPAN_BROKER_URL.")
    content = as_rank_of(options.trace or real_trace("a100_resnet_ddp.json.gz"), options.ranks)
    with tempfile.TemporaryDirectory() as name, serving(folder := Path(name)) as client:
        if options.what == "services":
            services(client, folder, content, options.ranks)
            return
        with ingest_services(client, folder, int(IS_TEAM)):
            late(client, content, options.ranks)


if __name__ == "__main__":
    main()
