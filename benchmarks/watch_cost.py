"""What watching costs between captures, and how its memory grows over ten million steps.

    python benchmarks/watch_cost.py [--seconds 120] [--steps 10000000]

Two processes of one script differ by up to 1%, so all is measured in one. Its steps are watched and plain by turns,
which gives the cost of the hook. Each step during which the watch's threads ran is compared with the last like step
during which they did not, which gives theirs. The first 20 s are left out: stacks are sampled more often in them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

BACKSPAN = str(Path(sys.executable).with_name("backspan"))
TRAINING = """
import array, contextlib, json, sys, time
import torch
from torch import nn
from torch.autograd.profiler import record_function

width, inside, seconds = int(sys.argv[1]), sys.argv[2] == "inside", float(sys.argv[3])
model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
batch = torch.randn(256, width)
if inside:
    import backspan
# `backspan watch` sees a step end through this method.
hooked = record_function.__exit__
plain = getattr(hooked, "__wrapped__", hooked)

def step(is_watched):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    if inside and is_watched:
        profile.step()

def by_turns(seconds):
    rows, deadline = array.array("d"), time.monotonic() + seconds
    while time.monotonic() < deadline:
        for is_watched in (False, True):
            record_function.__exit__ = hooked if is_watched else plain
            began = time.perf_counter()
            step(is_watched)
            rows.extend((time.perf_counter() - began, time.process_time() - time.thread_time()))
    return rows

with backspan.profile(every=10**9) if inside else contextlib.nullcontext() as profile:
    for _ in range(100):
        step(True)
    by_turns(20)
    print(json.dumps(by_turns(seconds).tolist()))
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
# The two clocks are not read at one instant, so other threads seem to take a little time in every step.
LEAST_THREAD_S = 1e-5


class Receiver(BaseHTTPRequestHandler):
    """Stands for a service on another machine. A real one here would take processor time from the script."""

    protocol_version, requests = "HTTP/1.1", 0

    def do_PUT(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        Receiver.requests += 1
        self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{"id": "0"}')

    def do_POST(self) -> None:
        self.do_PUT()


def time_cost(name: str, command: list[str], folder: Path, variables: dict[str, str]) -> None:
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
    took_s, threads_s = np.array(json.loads(done.stdout)).reshape(-1, 2).T
    # A row is a plain step and the watched one after it.
    took_s, threads_s = took_s[2:].reshape(-1, 2), np.diff(threads_s)[1:].reshape(-1, 2)
    is_quiet = threads_s < LEAST_THREAD_S
    hook_s = np.diff(took_s[is_quiet.all(axis=1)]).ravel()
    last_quiet = np.maximum.accumulate(np.where(is_quiet, np.arange(len(took_s))[:, None], 0))
    delays_s = (took_s - np.take_along_axis(took_s, last_quiet, axis=0))[~is_quiet]
    step_s = took_s[is_quiet[:, 0], 0].mean()
    hook, threads = hook_s.mean() / step_s, delays_s.sum() / took_s.size / step_s
    error = 2 * np.hypot(hook_s.std() / len(hook_s) ** 0.5, np.linalg.norm(delays_s) / took_s.size) / step_s
    print(
        f"{name:<17} {1e3 * step_s:6.2f} ms a step: {1 + hook + threads:.4f} ± {error:.4f} times a plain step. "
        f"The hook costs {hook:.2%} (median {1e6 * np.median(hook_s):.0f} µs), and the threads {threads:.2%}",
        flush=True,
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
    parser.add_argument("--seconds", type=float, default=120, help="for each of the five timings")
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
            for name, command, mode, widths in (
                ("no watch", [sys.executable], "plain", [384]),
                ("backspan watch", [BACKSPAN, "watch"], "plain", [384, 768]),
                ("profile(every=N)", [sys.executable], "inside", [384, 768]),
            ):
                for width in widths:
                    time_cost(name, [*command, "train.py", str(width), mode, str(options.seconds)], folder, variables)
            print(f"{Receiver.requests:,} reports and captures were sent")
            memory_growth(options.steps, folder, variables)
            server.shutdown()


if __name__ == "__main__":
    main()
