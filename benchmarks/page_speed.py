"""Times how long a run and a comparison take to open in Chromium, for runs of 50,000 rows against runs of 50.

    python benchmarks/page_speed.py [--rows N] [--repeats N] [--keep FOLDER]

Each row is an op and a kernel with a name of its own. Each visit is in a fresh browser context, with nothing in its
cache, and small and large runs take turns. A page is open once its costliest row is painted.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import Browser, sync_playwright

from processes import serving

SMALL_ROWS = 50
COSTLIEST = "aten::op0"
# Each page's path, and the element that must show the costliest row.
PAGES = {
    "overview": ("runs/{new}", ".costliest"),
    "table of ops": ("runs/{new}/ops", "table[aria-label=Ops]"),
    "comparison": ("compare?runs={base},{new}", "table[aria-label=Changes]"),
}
PAINTED_MS = """async ([selector, text]) => {
  do await new Promise(requestAnimationFrame); while (!document.querySelector(selector)?.textContent.includes(text));
  return performance.now();
}"""


def trace_of(rows: int, slowdown: float) -> bytes:
    """Return a trace of one step whose ops' costs fall off as 1 / rank. `slowdown` stretches the costliest."""
    events: list[dict[str, object]] = []
    now_us = 0.0

    def add(name: str, category: str, start_us: float, us: float, pid: int = 1, **args: int) -> None:
        events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": 7, "ts": start_us, "dur": us, "args": args}
        )

    for at in range(rows):
        us = round(2 + 100_000 / (at + 1) * (1 if at else slowdown))
        add(f"aten::op{at}", "cpu_op", now_us, us + 3)
        add("cudaLaunchKernel", "cuda_runtime", now_us + 1, 1, correlation=at + 1)
        add(f"kernel{at}", "kernel", now_us + 2, us, pid=0, correlation=at + 1)
        now_us += us + 4
    add("ProfilerStep#1", "user_annotation", 0, now_us)
    return gzip.compress(json.dumps({"traceEvents": events}).encode(), 1)


def store(client: httpx.Client, rows: int, slowdown: float) -> str:
    name = f"{rows} rows, {slowdown}"
    found = client.get("/runs", params={"name": name}).json()["items"]
    run = found[0] if found else client.post("/runs", params={"name": name}, content=trace_of(rows, slowdown)).json()
    while (run := client.get(f"/runs/{run['id']}", timeout=600).json())["status"] == "processing":
        time.sleep(0.5)
    if run["status"] != "ready":
        raise SystemExit(run["error"])
    return str(run["id"])


def visit(browser: Browser, client: httpx.Client, path: str, selector: str) -> float:
    token = client.headers["Authorization"].removeprefix("Bearer ")
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.goto(f"{client.base_url.join('/')}{path}#token={token}", wait_until="commit")
        opened_ms = float(page.evaluate(PAINTED_MS, [selector, COSTLIEST]))
        # What the page still loads must not slow the next visit.
        page.wait_for_selector("[aria-busy=true]", state="detached", timeout=120_000)
        return opened_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="keep the service's data here, and use it again")
    options = parser.parse_args()
    installed = map(shutil.which, ("chromium", "google-chrome", "chromium-headless-shell"))
    executable = os.environ.get("CHROMIUM") or next(filter(None, installed), None)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        os.environ["XDG_CONFIG_HOME"] = scratch
        with serving(options.keep or Path(scratch, "data")) as client:
            sizes = SMALL_ROWS, options.rows
            runs = [{"base": store(client, rows, 1), "new": store(client, rows, 2)} for rows in sizes]
            browser = playwright.chromium.launch(executable_path=executable)
            print(f"{'median of ' + str(options.repeats):14}{sizes[0]:>7,} rows{sizes[1]:>9,} rows   ratio")
            for name, (path, selector) in PAGES.items():
                rounds = [
                    [visit(browser, client, path.format(**ids), selector) for ids in runs]
                    for _ in range(options.repeats)
                ]
                small_ms, large_ms = map(statistics.median, zip(*rounds, strict=True))
                print(f"{name:14}{small_ms:9.0f} ms{large_ms:11.0f} ms{large_ms / small_ms:8.2f}")


if __name__ == "__main__":
    main()
