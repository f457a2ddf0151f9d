"""Notes each step on the training thread, and samples that thread's stack from another.

The two threads share no lock. One appends to a list and adds to dictionaries, and the other takes what is complete.

A step leaves the processor's caches cold, so each kind of operation at its end costs about a microsecond. That is why
the clock is read as a float, whose arithmetic the interpreter does inline.
"""

from __future__ import annotations

import contextlib
import gc
import mmap
import os
import threading
import time
import traceback
from pathlib import Path
from typing import TypeVar

import torch

from backspan.capture.hooks.accelerator import main_device
from backspan.capture.hooks.torch_internals import never_compiled
from backspan.capture.watching.stacks import StackReader, frame_of
from backspan.model.watch import CodePlace
from backspan.trends.observations import Batch, Stack, StepSamples
from backspan.trends.tallies import keep_largest

_Value = TypeVar("_Value")
# Quicker steps share one reading of the memory.
_MEMORY_INTERVAL_S, _DEVICE_INTERVAL_S = 1.0, 0.5
_OLDEST_GENERATION = 2


class StepRecorder:
    def __init__(self, reader: StackReader) -> None:
        self.steps = 0
        self.step_began_s = time.perf_counter()
        self.memory: tuple[int | None, int | None] = None, None
        # Whether the running step is as the program alone would run it. The first holds its set-up.
        self.is_timed = False
        self._reader = reader
        self._durations_us: list[float] = []
        self._taken = 0
        # Each is a step, a stack, the time since the sample before, and the time since the step began.
        self._sampled: list[tuple[int, Stack, float, float]] = []
        self._samples: dict[int, StepSamples] = {}
        self._collecting_us: dict[int, float] = {}
        self._readings: dict[int, tuple[int | None, int | None]] = {}
        self._memory_due_s = self._device_due_s = self._collection_began_s = 0.0
        self._began_s = self._sampled_s = self._taken_s = self.step_began_s
        self._queued_ns: int | None = None
        self.follow_this_thread()
        gc.callbacks.append(self._note_collection)

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._note_collection)

    def follow_this_thread(self) -> None:
        self._thread, self._native_thread = threading.get_ident(), threading.get_native_id()

    def step_ended(self, now_s: float) -> None:
        if now_s >= self._memory_due_s:
            self._read_memory(now_s)
        self._durations_us.append((now_s - self.step_began_s) * 1e6 if self.is_timed else 0.0)
        self.step_began_s = now_s
        self.steps += 1

    def sample(self) -> None:
        """Charge the time since the last sample to the present stack.

        A call that holds the GIL delays the sample until it returns, and so still gets all of its time.
        """
        step, began_s, now_s = self.steps, self.step_began_s, time.perf_counter()
        passed_s, self._sampled_s = now_s - self._sampled_s, now_s
        if self.is_timed:
            self._sampled.append((step, self._reader.sample(frame_of(self._thread)), passed_s, now_s - began_s))

    def stack(self) -> list[CodePlace]:
        frame = frame_of(self._thread)
        return self._reader.whole(reversed(list(traceback.walk_stack(frame)))) if frame else []

    def take(self) -> Batch:
        """Remove and return the steps that have ended since the last call."""
        durations_us = self._durations_us[:]
        del self._durations_us[: len(durations_us)]
        first, self._taken = self._taken, self._taken + len(durations_us)
        self._sum_samples()
        samples, collecting_us = self._complete(self._samples, first), self._complete(self._collecting_us, first)
        return Batch(first, durations_us, samples, collecting_us, self._complete(self._readings, first), self._queued())

    def _sum_samples(self) -> None:
        for step, stack, passed_s, in_step_s in self._sampled:
            passed_us = int(passed_s * 1e6) + 1
            if (samples := self._samples.get(step)) is None:
                earlier_us = passed_us - min(max(int(in_step_s * 1e6), 1), passed_us)
                samples = self._samples[step] = StepSamples(earlier_us=earlier_us)
            samples.us[stack] += passed_us
            samples.count += 1
            keep_largest(samples.us, 128)
        self._sampled.clear()

    def _complete(self, by_step: dict[int, _Value], first: int) -> dict[int, _Value]:
        taken = {step: by_step.pop(step) for step in list(by_step) if step < self._taken}
        return {step: value for step, value in taken.items() if step >= first}

    def _queued(self) -> float:
        before, began_s = self._queued_ns, self._taken_s
        self._taken_s = time.perf_counter()
        with contextlib.suppress(OSError, ValueError, IndexError):
            self._queued_ns = int(Path(f"/proc/self/task/{self._native_thread}/schedstat").read_bytes().split()[1])
        if before is None or self._queued_ns is None:
            return 0.0
        return min(max(self._queued_ns - before, 0) / 1e9 / (self._taken_s - began_s), 1.0)

    def _read_memory(self, now_s: float) -> None:
        if not self.steps:
            self._began_s = now_s
        # Early on the readings are closer, so that a short job's growth shows too.
        self._memory_due_s = now_s + min(_MEMORY_INTERVAL_S, (now_s - self._began_s) / 100)
        self.follow_this_thread()
        device_bytes = self.memory[1]
        if now_s >= self._device_due_s:
            self._device_due_s = now_s + _DEVICE_INTERVAL_S
            device = main_device()
            with contextlib.suppress(RuntimeError):
                device_bytes = None if device is None else torch.cuda.memory_allocated(device)
        self._readings[self.steps] = self.memory = _resident_bytes(), device_bytes

    @never_compiled
    def _note_collection(self, phase: str, details: dict[str, int]) -> None:
        if details["generation"] == _OLDEST_GENERATION:
            now_s, step = time.perf_counter(), self.steps
            if phase == "stop":
                self._collecting_us[step] = self._collecting_us.get(step, 0) + (now_s - self._collection_began_s) * 1e6
            self._collection_began_s = now_s


def _resident_bytes() -> int | None:
    """`system.resident_bytes` takes several times as long, for its file object."""
    try:
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
    except OSError:
        return None
    try:
        return int(os.read(descriptor, 128).split()[1]) * mmap.PAGESIZE
    finally:
        os.close(descriptor)
