"""Notes each step on the training thread, and samples that thread's stack from another.

The two threads share no lock. One appends to a list and adds to dictionaries, and the other takes what is complete.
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
from backspan.trends.observations import Batch, StepSamples
from backspan.trends.tallies import keep_largest

_Value = TypeVar("_Value")
# Quicker steps share one reading of the memory.
_MEMORY_INTERVAL_NS, _DEVICE_INTERVAL_NS = 200_000_000, 500_000_000
_OLDEST_GENERATION = 2


class StepRecorder:
    def __init__(self, reader: StackReader) -> None:
        self.steps = 0
        self.step_began_ns = time.perf_counter_ns()
        self.memory: tuple[int | None, int | None] = None, None
        # Whether the running step is as the program alone would run it. The first holds its set-up.
        self.is_timed = False
        self._reader = reader
        self._durations_us: list[float] = []
        self._taken = 0
        self._samples: dict[int, StepSamples] = {}
        self._collecting_us: dict[int, float] = {}
        self._readings: dict[int, tuple[int | None, int | None]] = {}
        self._memory_due_ns = self._device_due_ns = self._collection_began_ns = 0
        self._began_ns = self._sampled_ns = self._taken_ns = self.step_began_ns
        self._queued_ns: int | None = None
        self.follow_this_thread()
        gc.callbacks.append(self._note_collection)

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._note_collection)

    def follow_this_thread(self) -> None:
        self._thread, self._native_thread = threading.get_ident(), threading.get_native_id()

    def step_ended(self, now_ns: int) -> None:
        if now_ns >= self._memory_due_ns:
            self._read_memory(now_ns)
        self._durations_us.append((now_ns - self.step_began_ns) / 1e3 if self.is_timed else 0.0)
        self.step_began_ns = now_ns
        self.steps += 1

    def sample(self) -> None:
        """Charge the time since the last sample to the present stack.

        A call that holds the GIL delays the sample until it returns, and so still gets all of its time.
        """
        step, began_ns, now_ns = self.steps, self.step_began_ns, time.perf_counter_ns()
        passed_us, self._sampled_ns = (now_ns - self._sampled_ns) // 1000 + 1, now_ns
        if self.is_timed:
            stack = self._reader.sample(frame_of(self._thread))
            samples = self._samples.setdefault(step, StepSamples())
            if not samples.count:
                samples.earlier_us = passed_us - min(max((now_ns - began_ns) // 1000, 1), passed_us)
            samples.us[stack] += passed_us
            samples.count += 1
            keep_largest(samples.us, 128)

    def stack(self) -> list[CodePlace]:
        frame = frame_of(self._thread)
        return self._reader.whole(reversed(list(traceback.walk_stack(frame)))) if frame else []

    def take(self) -> Batch:
        """Remove and return the steps that have ended since the last call."""
        durations_us = self._durations_us[:]
        del self._durations_us[: len(durations_us)]
        first, self._taken = self._taken, self._taken + len(durations_us)
        samples, collecting_us = self._complete(self._samples, first), self._complete(self._collecting_us, first)
        return Batch(first, durations_us, samples, collecting_us, self._complete(self._readings, first), self._queued())

    def _complete(self, by_step: dict[int, _Value], first: int) -> dict[int, _Value]:
        taken = {step: by_step.pop(step) for step in list(by_step) if step < self._taken}
        return {step: value for step, value in taken.items() if step >= first}

    def _queued(self) -> float:
        before, began_ns = self._queued_ns, self._taken_ns
        self._taken_ns = time.perf_counter_ns()
        with contextlib.suppress(OSError, ValueError, IndexError):
            self._queued_ns = int(Path(f"/proc/self/task/{self._native_thread}/schedstat").read_bytes().split()[1])
        if before is None or self._queued_ns is None:
            return 0.0
        return min(max(self._queued_ns - before, 0) / (self._taken_ns - began_ns), 1.0)

    def _read_memory(self, now_ns: int) -> None:
        if not self.steps:
            self._began_ns = now_ns
        # Early on the readings are closer, so that a short job's growth shows too.
        self._memory_due_ns = now_ns + min(_MEMORY_INTERVAL_NS, (now_ns - self._began_ns) // 100)
        self.follow_this_thread()
        device_bytes = self.memory[1]
        if now_ns >= self._device_due_ns:
            self._device_due_ns = now_ns + _DEVICE_INTERVAL_NS
            device = main_device()
            with contextlib.suppress(RuntimeError):
                device_bytes = None if device is None else torch.cuda.memory_allocated(device)
        self._readings[self.steps] = self.memory = _resident_bytes(), device_bytes

    @never_compiled
    def _note_collection(self, phase: str, details: dict[str, int]) -> None:
        if details["generation"] == _OLDEST_GENERATION:
            now_ns, step = time.perf_counter_ns(), self.steps
            if phase == "stop":
                self._collecting_us[step] = (
                    self._collecting_us.get(step, 0) + (now_ns - self._collection_began_ns) / 1e3
                )
            self._collection_began_ns = now_ns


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
