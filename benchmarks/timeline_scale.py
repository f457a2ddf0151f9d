"""Times the timeline in Chromium for a trace of 10 million events, against one of 100,000.

    BACKSPAN_TRACES=FOLDER python benchmarks/timeline_scale.py [--repeats N] [--keep FOLDER]

Both repeat one real GPU trace. Each measurement is in a fresh browser context, with nothing in its cache. "Restarted"
is the first visit after the server has started again. A view is drawn once all its tiles are painted.
"""

import argparse
import gzip
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx
from playwright.sync_api import Browser, Page, sync_playwright

from backspan.remote.owner_token import read_owner_token
from processes import real_trace, serving
from scaling import repeat

SIZES = (100_000, 10_000_000)
TRACE = "a100_resnet_ddp.json.gz"
# This script zooms by a wheel delta, or with 0 waits for the page load. It returns the milliseconds until the view is
# painted.
TIMED = """async (wheel) => {
  const [began, frame] = [wheel ? performance.now() : 0, () => new Promise(requestAnimationFrame)];
  const canvas = () => document.querySelector('canvas[aria-label="Timeline"]');
  if (wheel) {
    const { left, top, width } = canvas().getBoundingClientRect();
    canvas().dispatchEvent(new WheelEvent("wheel", { deltaY: wheel, clientX: left + width * 0.43, clientY: top + 9 }));
    await frame();
  }
  do await frame(); while (canvas()?.getAttribute("aria-busy") !== "false");
  return performance.now() - began;
}"""
# A wheel delta of this size zooms by about a factor of eight.
NOTCH = 700
Times = defaultdict[str, list[float]]


def store(client: httpx.Client, size: int, scratch: Path) -> str:
    if found := client.get("/runs", params={"name": str(size), "status": "ready"}).json()["items"]:
        return str(found[0]["id"])
    trace = gzip.decompress(real_trace(TRACE).read_bytes())
    repeat(trace, round(size / trace.count(b'"ph": "X"')), scratch)
    with scratch.open("rb") as file:
        run_id = str(client.post("/runs", params={"name": str(size)}, content=file, timeout=600).json()["id"])
    scratch.unlink()
    began = time.monotonic()
    report_s = 0.0
    while (run := client.get(f"/runs/{run_id}", timeout=600).json())["status"] == "processing":
        time.sleep(0.5)
        report_s = report_s if run["has_report"] else time.monotonic() - began
    if run["status"] != "ready":
        raise SystemExit(run["error"])
    print(f"{size:,} events were read in {time.monotonic() - began:.0f} s, with the report after {report_s:.0f} s")
    return run_id


def settle(page: Page) -> None:
    """Wait until the report and the tiles around the view have loaded."""
    page.get_by_role("link", name="Overview").wait_for()
    page.wait_for_timeout(700)


def visit(browser: Browser, url: str, state: str, times: Times) -> None:
    with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
        page, asked = context.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{url}#token={read_owner_token()}", wait_until="commit")
        times[f"first paint, {state}"].append(page.evaluate(TIMED, 0))
        settle(page)
        zooms = [page.evaluate(TIMED, 20 * NOTCH)]
        times[f"zoom out to the whole run, {state}"].append(zooms[0])
        for _ in range(8):
            settle(page)
            zooms.append(page.evaluate(TIMED, -NOTCH))
        times[f"zoom in, mean of 8, {state}"].append(statistics.mean(zooms[1:]))
        times[f"zoom, the slowest, {state}"].append(max(zooms))
        settle(page)
        asked.clear()
        for key in "ddaaaadd":
            page.keyboard.press(key)
            page.wait_for_timeout(60)
        times["requests while panning"].append(len(asked))
        # Pan far enough to fill the page's tile cache.
        for _ in range(3):
            page.evaluate(TIMED, 2 * NOTCH)
            for _ in range(12):
                page.keyboard.press("d", delay=200)
                times["heap, MB"].append(context.new_cdp_session(page).send("Runtime.getHeapUsage")["usedSize"] / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="keep the data folder here, or use the one that is")
    options = parser.parse_args()
    times: dict[int, Times] = {size: defaultdict(list) for size in SIZES}
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = options.keep or Path(scratch, "data")
        with serving(folder) as client:
            run_ids = {size: store(client, size, Path(scratch, "trace.json")) for size in SIZES}
            for run_id in run_ids.values():
                print(f"{client.get(f'/runs/{run_id}/timeline').json()['span_count']:,} spans")
        installed = shutil.which("chromium") or shutil.which("chromium-headless-shell")
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or installed)
        for _ in range(options.repeats):
            for size, run_id in run_ids.items():
                with serving(folder) as client:
                    for state in ("restarted", "warm"):
                        visit(browser, str(client.base_url.join(f"/runs/{run_id}/timeline")), state, times[size])
    for name in times[SIZES[0]]:
        is_time = not name.startswith(("heap", "requests"))
        small, large = ((statistics.median if is_time else max)(times[size][name]) for size in SIZES)
        print(f"{name:42} {small:6.0f} {large:6.0f}" + (f" ms: {large / small:.2f} times" if is_time else " at most"))


if __name__ == "__main__":
    main()
