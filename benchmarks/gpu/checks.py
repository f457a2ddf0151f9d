"""The checks that read only the run files' JSON. Each raises Failed, or returns what it saw."""

import bisect
import json
import statistics
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from backspan.runfile import layout
from gpu.cases import VARIANTS, Case, Saved

Check = tuple[str, Callable[[], str]]
_TOLERANCE = 0.15
_MOST_BYTES = 2_000_000
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


class Failed(Exception):
    pass


def expect(holds: object, seen: str) -> str:
    if not holds:
        raise Failed(seen)
    return seen


def expect_close(measured_us: float, by_events_us: float) -> str:
    seen = f"{measured_us / 1e3:.3f} ms, and {by_events_us / 1e3:.3f} ms by CUDA events"
    return expect(abs(measured_us - by_events_us) <= _TOLERANCE * by_events_us, seen)


def whole_variants(case: Case) -> tuple[str, ...]:
    """Return the variants whose script does not fail."""
    return VARIANTS if case.finding else ("fix",)


def file_checks(case: Case, saved: Saved, on_gpu: bool) -> Iterator[Check]:
    if not case.finding:
        yield "fault: ends with torch's error for memory", partial(_runs_out_of_memory, saved)
    for variant in whole_variants(case):
        yield f"{variant}: is captured in a small file", partial(_is_captured, saved, variant)
        yield f"{variant}: has steps with no profiler", partial(_has_unprofiled_steps, saved, variant, on_gpu)
        if on_gpu:
            yield f"{variant}: names the GPU", partial(_names_the_gpu, saved, variant)
            yield f"{variant}: has device work in every step", partial(_has_device_work, case, saved, variant)
    if on_gpu and case.finding:
        yield "the fix is faster by CUDA events", partial(_is_faster, saved)


def _member(run_file: Path, name: str = layout.MANIFEST) -> Any:
    with zipfile.ZipFile(run_file) as archive:
        return json.loads(archive.read(name))


def _runs_out_of_memory(saved: Saved) -> str:
    outcome = saved.read("fault")
    error = (outcome["traceback"] or outcome["message"]).strip().rpartition("\n")[2]
    is_memory = "OutOfMemoryError" in outcome["traceback"] or "can't allocate memory" in outcome["traceback"]
    return expect(outcome["status"] == "failed" and is_memory, f"{outcome['status']}: {error[:120]}")


def _is_captured(saved: Saved, variant: str) -> str:
    outcome = saved.read(variant)
    expect(outcome["status"] == "done" and outcome["wrote_run"], f"{outcome['message']} See {variant}.log.")
    size_bytes = saved.run_file(variant).stat().st_size
    return expect(size_bytes <= _MOST_BYTES, f"{size_bytes / 1e3:.0f} kB")


def _has_unprofiled_steps(saved: Saved, variant: str, on_gpu: bool) -> str:
    steps_us = _member(saved.run_file(variant))["ranks"][0]["unprofiled_us"]
    seen = expect(steps_us, f"{len(steps_us)} steps")
    bare_us = saved.read("bare")[variant]
    # A shared CPU's times need not agree.
    return expect_close(statistics.median(steps_us), bare_us) if on_gpu else seen


def _names_the_gpu(saved: Saved, variant: str) -> str:
    hardware = _member(saved.run_file(variant))["hardware"]
    return expect(hardware == saved.read("bare")["hardware"], hardware)


def _has_device_work(case: Case, saved: Saved, variant: str) -> str:
    profiled = _member(saved.run_file(variant))["ranks"][0]["profiled"]
    expect(profiled, "No step was profiled.")
    each_us = device_work_us(_member(saved.run_file(variant), profiled["trace"])["traceEvents"], profiled["steps"])
    expect(each_us and all(each_us), f"The steps have {each_us} microseconds of it.")
    work_us = statistics.median(each_us)
    return expect_close(work_us, saved.read("bare")[variant]) if case.is_device_bound else f"{work_us / 1e3:.3f} ms"


def device_work_us(trace: list[dict[str, Any]], steps: list[list[int]]) -> list[float]:
    """Return the summed duration of the device work that each step launched. A step is its first and last mark."""
    events = [event for event in trace if event["ph"] == "X"]
    marks = sorted(event["ts"] for event in events if event["name"].startswith(layout.MARK_PREFIX))
    calls = (event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver"))
    mark_of = {call["args"].get("correlation"): bisect.bisect(marks, call["ts"]) - 1 for call in calls}
    work = [
        (mark_of.get(one["args"]["correlation"], -1), one["dur"]) for one in events if one.get("cat") in _DEVICE_WORK
    ]
    return [sum(us for mark, us in work if first <= mark < last) for first, last in steps]


def _is_faster(saved: Saved) -> str:
    fault_us, fix_us = (saved.read("bare")[variant] for variant in VARIANTS)
    return expect(fix_us < 0.97 * fault_us, f"{fault_us / 1e3:.3f} ms before, and {fix_us / 1e3:.3f} ms after")
