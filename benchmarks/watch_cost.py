"""What watching costs between captures, and how its memory grows over ten million steps.

    python benchmarks/watch_cost.py [--seconds 15] [--steps 10000000]

Two runs of a script differ by more than 1%, so the cost is measured twice. A watched and a plain process take turns in
short blocks, and each is frozen while the other runs. And the processor time of the watch's threads is read. The
first 20 s are not measured: stacks are sampled more often in them.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

BACKSPAN = str(Path(sys.executable).with_name("backspan"))
TRAINING = """
import contextlib, sys, threading, time
import torch
from torch import nn

width, inside = int(sys.argv[1]), sys.argv[2] == "inside"
model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
batch = torch.randn(256, width)
if inside:
    import backspan
# Reports go by this clock, so it must not run on while the process is frozen.
clock, frozen = time.monotonic, [0.0, None]
time.monotonic = lambda: (frozen[1] or clock()) - frozen[0]
with backspan.profile(every=10**9) if inside else contextlib.nullcontext() as profile:
    for line in sys.stdin:
        frozen[:] = clock() - time.monotonic(), None
        began = time.perf_counter()
        for _ in range(int(line)):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            if inside:
                profile.step()
        frozen[1] = clock()
        print(time.perf_counter() - began, time.process_time() - time.thread_time(), flush=True)
"""
LONG_LOOP = """
import json, sys, time
import psutil, torch
import backspan

steps, resident = int(sys.argv[1]), []
with backspan.profile(every=10**9) as profile:
    for step in range(steps):
        if step < 20:
            torch.ones(4, requires_grad=True).sum().backward()
        sum(range(100 + step % 97))
        profile.step()
        if (step + 1) % (steps // 10) == 0:
            resident.append(psutil.Process().memory_info().rss)
print(json.dumps([profile.summary().steps.count, resident]))
"""
BLOCK_S, WARM_S = 0.1, 20


class Receiver(BaseHTTPRequestHandler):
    """Stands for a service on another machine. A real one here would take processor time from the script."""

    protocol_version, requests = "HTTP/1.1", 0

    def do_PUT(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        Receiver.requests += 1
        self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{"id": "0"}')

    def do_POST(self) -> None:
        self.do_PUT()


class Trainer:
    def __init__(self, command: list[str], folder: Path, variables: dict[str, str]) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, cwd=folder, env=variables, text=True, **pipes)
        self.other_threads_s = 0.0

    def block(self, steps: int) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(steps, file=self.process.stdin, flush=True)
        assert self.process.stdout is not None
        took_s, self.other_threads_s = map(float, self.process.stdout.readline().split())
        self.process.send_signal(signal.SIGSTOP)
        return took_s

    def close(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()


def time_cost(
    name: str, command: list[str], width: int, seconds: float, folder: Path, variables: dict[str, str]
) -> None:
    mode = "inside" if name.startswith("profile") else "plain"
    plain = Trainer([sys.executable, "train.py", str(width), "plain"], folder, variables)
    watched = Trainer([*command, "train.py", str(width), mode], folder, variables)
    try:
        for trainer in (plain, watched):
            trainer.block(60)
        steps = max(round(BLOCK_S * 20 / plain.block(20)), 1)
        warm_s = 0.0
        while warm_s < WARM_S:
            warm_s += watched.block(5 * steps)
        pairs: list[tuple[float, float]] = []
        threads_s, deadline = watched.other_threads_s, time.monotonic() + seconds
        while time.monotonic() < deadline:
            order = (plain, watched) if len(pairs) % 2 else (watched, plain)
            took = {trainer: trainer.block(steps) for trainer in order}
            pairs.append((took[plain], took[watched]))
    finally:
        plain.close()
        watched.close()
    # The watch's reports fall into only some blocks, so a median would leave them out.
    plain_s, watched_s = map(sum, zip(*pairs, strict=True))
    error = 2 * statistics.stdev(after - before for before, after in pairs) * len(pairs) ** 0.5 / plain_s
    step_ms = 1e3 * statistics.median(before for before, _ in pairs) / steps
    threads = (watched.other_threads_s - threads_s) / watched_s
    print(
        f"{name:<17} {step_ms:6.2f} ms a step: {watched_s / plain_s:.4f} ± {error:.4f} times the plain script; "
        f"its threads take {threads:.2%} of a core"
    )


def memory_growth(steps: int, folder: Path, variables: dict[str, str]) -> None:
    done = subprocess.run(
        [sys.executable, "-c", LONG_LOOP, str(steps)], cwd=folder, env=variables, capture_output=True, check=True
    )
    counted, resident = json.loads(done.stdout)
    print(f"{counted:,} steps counted. MiB after each tenth: {' '.join(f'{one / 2**20:.1f}' for one in resident)}")
    print(f"The process ends at {resident[-1] / resident[0]:.4f} times its size after the first tenth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each of the four timings")
    parser.add_argument("--steps", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "train.py").write_text(TRAINING)
        variables = {
            **os.environ,
            "OMP_NUM_THREADS": "1",
            # glibc adapts these to what was freed, so a capture can leave later steps a fifth faster.
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
            "XDG_CONFIG_HOME": scratch,
            "BACKSPAN_SPOOL": f"{scratch}/spool",
        }
        with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            variables["BACKSPAN_SERVER"] = f"http://127.0.0.1:{server.server_port}"
            for name, command in (("backspan watch", [BACKSPAN, "watch"]), ("profile(every=N)", [sys.executable])):
                for width in (1024, 384):
                    time_cost(name, command, width, options.seconds, folder, variables)
            print(f"{Receiver.requests:,} reports and captures were sent")
            memory_growth(options.steps, folder, variables)
            server.shutdown()


if __name__ == "__main__":
    main()
