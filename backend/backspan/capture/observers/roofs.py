"""Measures a CPU's two roofs, since it has no data sheet: the rate of a large product, and that of a large copy."""

import functools
import math
import time
from collections.abc import Callable

import torch

from backspan.capture.hooks.accelerator import accelerator_in_use
from backspan.capture.lines.tracer import Tracer
from backspan.capture.observers.base import Observer
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.model.observed.all import Observed
from backspan.model.observed.roofs import CpuRoofs

_TYPES = {"fp32": torch.float32, "fp64": torch.float64, "bf16": torch.bfloat16, "fp16": torch.float16}
# These are slow to measure on most processors, so they are left out unless the trace has their names.
_RARE_TYPES = {"bf16": b'"c10::BFloat16"', "fp16": b'"c10::Half"'}
# A product grows until it takes this long. Without the instructions for a type, even a small one does.
_PRODUCT_S = 0.0015
_SIDES = (64, 128, 256, 512, 768, 1280, 2048)
# The time for each type after which no larger product is tried.
_BUDGET_S = 0.2
# Each of the copy's two buffers. Together they exceed the share of a cache that a core gets on most processors.
_COPY_BYTES = 32 << 20
# The quickest of several tries is the one that other load disturbed least.
_TRIES = 5


class RoofObserver(Observer):
    subject = "the processor's peak rates"

    def _reset(self) -> None:
        self._window: ProfilerWindow | None = None

    def detail_tracer_made(self, tracer: Tracer) -> None:
        self._window = tracer.window

    def add_to(self, observed: Observed) -> None:
        window = self._window
        if accelerator_in_use() or (window and window.light):
            return
        unused = {
            name for name, text in _RARE_TYPES.items() if window and window.complete and not window.mentions(text)
        }
        observed.roofs = _measure(torch.get_num_threads(), tuple(name for name in _TYPES if name not in unused))


@functools.cache
def _measure(threads: int, types: tuple[str, ...]) -> CpuRoofs:
    """This draws no random number. It is cached, since a program that is sampled is captured many times."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        rates = {name: _product_flops_per_s(_TYPES[name]) for name in types}
        source, target = (torch.ones(_COPY_BYTES // 4, dtype=torch.float32, device="cpu") for _ in range(2))
        # A plain copy may bypass the cache in a way that no other op does.
        copy_s = _least_s(lambda: torch.neg(source, out=target), _TRIES)
    return CpuRoofs(rates, 2 * _COPY_BYTES / copy_s, threads)


def _product_flops_per_s(dtype: torch.dtype) -> float:
    best, earlier_s, deadline_s = 0.0, math.inf, time.perf_counter() + _BUDGET_S
    for side in _SIDES:
        factor = torch.ones(side, side, dtype=dtype, device="cpu")
        out = torch.empty_like(factor)
        # With no matrix unit for 16-bit types, a product is several times as fast if one factor is transposed.
        layouts = [(factor, factor.T), (factor.T, factor)] if dtype.itemsize == 2 else [(factor, factor)]
        product_s = min(_least_s(functools.partial(torch.mm, *layout, out=out), _TRIES) for layout in layouts)
        best = max(best, 2 * side**3 / product_s)
        # On a busy machine a small product is slow too, as its threads wait for a core. Its time then does not grow.
        if (product_s >= _PRODUCT_S and product_s >= 2 * earlier_s) or time.perf_counter() > deadline_s:
            break
        earlier_s = product_s
    return best


def _least_s(work: Callable[[], object], tries: int) -> float:
    least_s = math.inf
    for _ in range(tries):
        began_s = time.perf_counter()
        work()
        least_s = min(least_s, time.perf_counter() - began_s)
    return least_s
