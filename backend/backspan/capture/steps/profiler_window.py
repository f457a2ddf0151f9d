"""A profiler window: one recording by torch's profiler, with numbered marks that carry labels and delimit steps."""

import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns
from typing import Any, BinaryIO

import torch

from backspan.capture.autograd.unused_gradients import UnusedGradients
from backspan.capture.hooks.ranges import RangeHooks
from backspan.capture.hooks.torch_internals import fast_range
from backspan.capture.lines.labels import NO_LABEL
from backspan.capture.steps.torch_profiler import TorchProfiler
from backspan.errors import InputError
from backspan.runfile.contents import SavedStorages
from backspan.runfile.layout import MARK_PREFIX

_HELD_ELSEWHERE = (
    "Training moved to another thread while the first was being recorded, and torch {} cannot hand its profiler "
    "over. Use backspan.profile in the thread that trains."
)


class _ThreadProfiler(threading.local):
    # This stays set after another thread has abandoned the window, so that this thread can still stop the profiler.
    profiler: Any = None


_on_thread = _ThreadProfiler()


def stop_this_threads_profiler(ranges: RangeHooks) -> None:
    profiler, _on_thread.profiler = _on_thread.profiler, None
    if profiler is not None:
        with ranges.reopened(recording=False):
            profiler.stop()


@dataclass
class ProfilerWindow:
    ranges: RangeHooks
    device: bool = False
    # Whether to record memory, and whether to record the shapes of ops' inputs.
    detailed: bool = False
    shapes: bool = False
    # The label in force from each mark on.
    marks: list[int] = field(default_factory=list)
    # The time that the tracer itself had taken by each mark, and the number of events that it had handled.
    tracing_ns: list[int] = field(default_factory=list)
    events: list[int] = field(default_factory=list)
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
    _spilled: BinaryIO | None = field(default=None, init=False)

    def start(self) -> None:
        stop_this_threads_profiler(self.ranges)
        self._profiler: Any = TorchProfiler(device=self.device, shapes=self.shapes, memory=self.detailed)
        _on_thread.profiler = self._profiler
        self.thread = threading.get_ident()
        with self.ranges.reopened(recording=True):
            try:
                self._profiler.start()
            except RuntimeError as error:
                _on_thread.profiler = None
                if "Can't disable Kineto" not in str(error):
                    raise
                raise InputError(_HELD_ELSEWHERE.format(torch.__version__)) from error
        self.running = True

    def mark(self, label: int = NO_LABEL, program_ns: int = 0, events: int = 0) -> int:
        """`program_ns` is the time on a clock that stands still while the tracer works."""
        index = len(self.marks)
        self.marks.append(label)
        self.events.append(events)
        with fast_range(f"{MARK_PREFIX}{index}"):
            # The clock is read next to the mark's timestamp, so that a stall counts on the same side of both.
            self.tracing_ns.append(perf_counter_ns() - program_ns)
        return index

    def stop(self) -> None:
        """End the recording. Only the thread that started it can do so; from any other it is abandoned."""
        was_running, self.running = self.running, False
        if was_running and self.thread == threading.get_ident():
            stop_this_threads_profiler(self.ranges)
            self.complete = True

    def discard(self) -> None:
        self._profiler, self.complete = None, False
        self.marks, self.tracing_ns, self.events = [], [], []

    def spill(self, folder: Path) -> None:
        """Move a complete recording that has ops from memory to an unlinked temporary file."""
        with tempfile.TemporaryDirectory(dir=folder, prefix=".backspan-") as scratch:
            trace = Path(scratch, "trace.json")
            self.export(trace)
            self._spilled, self._profiler = trace.open("rb"), None
        # The file must stay open at exit, since a rank may write its run file in an exit handler.
        weakref.finalize(self, self._spilled.close).atexit = False

    def has_ops(self) -> bool:
        """Return whether any op was recorded. This works only for a window of the host alone."""
        if self._spilled:
            return True
        return self._profiler.has_ops()

    def export(self, path: Path) -> None:
        if self._spilled is None:
            self._profiler.export(path)
            return
        self._spilled.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(self._spilled, copy)
