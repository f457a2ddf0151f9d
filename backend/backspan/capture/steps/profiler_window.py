"""A window: one recording, by torch's profiler or a light one, with marks that carry labels and delimit steps."""

import bisect
import mmap
import operator
import shutil
import tempfile
import threading
import weakref
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns
from typing import BinaryIO

import torch

from backspan.capture.autograd.unused_gradients import UnusedGradients
from backspan.capture.hooks.ranges import RangeHooks
from backspan.capture.hooks.torch_internals import fast_range, sequence_number
from backspan.capture.light.recorder import LightRecorder
from backspan.capture.lines.labels import NO_LABEL
from backspan.capture.steps import allocator
from backspan.capture.steps.torch_profiler import TorchProfiler
from backspan.errors import InputError
from backspan.runfile.contents import CensusNotes, SavedStorages
from backspan.runfile.layout import MARK_PREFIX

_HELD_ELSEWHERE = (
    "Training moved to another thread while the first was being recorded, and torch {} cannot hand its profiler "
    "over. Use backspan.profile in the thread that trains."
)


class _ThreadProfiler(threading.local):
    # This stays set after another thread has abandoned the window, so that this thread can still stop the profiler.
    profiler: TorchProfiler | None = None


_on_thread = _ThreadProfiler()


def stop_this_threads_profiler(ranges: RangeHooks) -> None:
    profiler, _on_thread.profiler = _on_thread.profiler, None
    if profiler is not None:
        allocator.restore()
        with ranges.reopened(recording=False):
            profiler.stop()


def _numbers() -> "array[int]":
    return array("q")


@dataclass
class ProfilerWindow:
    ranges: RangeHooks
    device: bool = False
    # Whether to record memory, the shapes of ops' inputs, and the ops of other threads.
    detailed: bool = False
    shapes: bool = False
    all_threads: bool = False
    # False if the program's own steps give memory back to the system and take it anew, so that these should too.
    keeps_heap: bool = True
    # This takes the place of torch's profiler, from the start or from the point where the graph turned out to be huge.
    light: LightRecorder | None = None
    # The label in force from each mark on.
    marks: list[int] = field(default_factory=list)
    # By each mark: the time that the tracer itself had taken, the number of events that it had handled, the time on a
    # clock that stands still while it works, and the thread's sequence number.
    tracing_ns: "array[int]" = field(default_factory=_numbers)
    events: "array[int]" = field(default_factory=_numbers)
    times_ns: "array[int]" = field(default_factory=_numbers)
    sequences: "array[int]" = field(default_factory=_numbers)
    # The labels of the marks of each other thread that was traced.
    thread_marks: list[list[int]] = field(default_factory=list)
    # The first and last mark of each step that counts.
    steps: list[tuple[int, int]] = field(default_factory=list)
    running: bool = False
    complete: bool = False
    # Whether it was ended for its size, in the middle of a step.
    cut_short: bool = False
    # False for a warm-up window that has only the script's set-up.
    has_step: bool = True
    # The saved tensors of the backward pass that had the most bytes of them.
    saved: SavedStorages | None = None
    # This is set once a backward pass of the first step has been inspected.
    unused: UnusedGradients | None = None
    # Gives the notes on its storages, once it is complete.
    census: Callable[[], CensusNotes] | None = None
    _profiler: TorchProfiler | None = field(default=None, init=False)
    _spilled: BinaryIO | None = field(default=None, init=False)

    def start(self) -> None:
        stop_this_threads_profiler(self.ranges)
        self.thread = threading.get_ident()
        if self.light:
            self.ranges.report_to(self.light)
        else:
            self._start_profiler()
        self.running = True

    def lighten(self, mark_now: Callable[[], int]) -> None:
        """Record lightly from here on. The marks so far stay, and what torch's profiler has recorded is dropped."""
        self.light = LightRecorder(mark_now, self.times_ns, self.sequences)
        if self.running:
            stop_this_threads_profiler(self.ranges)
            self._profiler = None
            self.ranges.report_to(self.light)

    def mark(self, label: int = NO_LABEL, program_ns: int = 0, events: int = 0) -> int:
        index = len(self.marks)
        self.marks.append(label)
        self.events.append(events)
        self.times_ns.append(program_ns)
        self.sequences.append(sequence_number())
        if self.light is None:
            with fast_range(f"{MARK_PREFIX}{index}"):
                # The clock is read next to the mark's timestamp, so that a stall counts on the same side of both.
                self.tracing_ns.append(perf_counter_ns() - program_ns)
        return index

    def moments(self) -> Callable[[int], tuple[int, int]]:
        """Return a function that turns a reading of `perf_counter_ns` into a mark and the nanoseconds since it."""
        marks_ns = list(map(operator.add, self.times_ns, self.tracing_ns))

        def moment(time_ns: int) -> tuple[int, int]:
            mark = max(bisect.bisect_right(marks_ns, time_ns) - 1, 0)
            return mark, max(time_ns - marks_ns[mark], 0)

        return moment

    def stop(self) -> None:
        """End the recording. Only its own thread can stop torch's profiler; from any other it is abandoned."""
        was_running, self.running = self.running, False
        if was_running and self.light:
            self.ranges.stop_reporting(self.light)
            self.light.stop()
            self.complete = True
        elif was_running and self.thread == threading.get_ident():
            stop_this_threads_profiler(self.ranges)
            self.complete = True

    def discard(self) -> None:
        self._profiler, self.light, self.census, self.complete = None, None, None, False
        for column in (self.marks, self.tracing_ns, self.events, self.times_ns, self.sequences):
            del column[:]

    def spill(self, folder: Path | None) -> None:
        """Move a complete recording by torch's profiler from memory to an unlinked temporary file."""
        with tempfile.TemporaryDirectory(dir=folder, prefix=".backspan-") as scratch:
            trace = Path(scratch, "trace.json")
            self.export(trace)
            self._spilled, self._profiler = trace.open("rb"), None
        # The file must stay open at exit, since a rank may write its run file in an exit handler.
        weakref.finalize(self, self._spilled.close).atexit = False

    def has_ops(self) -> bool:
        """Return whether any op was recorded. This works only for a window of the host alone."""
        if self.light:
            return self.light.has_nodes
        return self._profiler.has_ops() if self._profiler else self._spilled is not None

    def mentions(self, text: bytes) -> bool:
        """Return whether the trace of a complete recording by torch's profiler has this text."""
        if self._spilled is None:
            self.spill(None)
        assert self._spilled is not None
        with mmap.mmap(self._spilled.fileno(), 0, access=mmap.ACCESS_READ) as trace:
            return trace.find(text, 0) != -1

    def export(self, path: Path) -> None:
        if self._profiler:
            self._profiler.export(path)
            return
        assert self._spilled is not None
        self._spilled.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(self._spilled, copy)

    def _start_profiler(self) -> None:
        self._profiler = _on_thread.profiler = TorchProfiler(
            device=self.device, shapes=self.shapes, memory=self.detailed, all_threads=self.all_threads
        )
        with self.ranges.reopened(recording=True):
            try:
                self._profiler.start()
            except RuntimeError as error:
                _on_thread.profiler = None
                if "Can't disable Kineto" not in str(error):
                    raise
                raise InputError(_HELD_ELSEWHERE.format(torch.__version__)) from error
        allocator.steady(keeps_heap=self.keeps_heap)
