"""Traces the threads to which the training thread hands parts of its forward pass, as `nn.DataParallel` does."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures.thread import _WorkItem
from typing import Any

from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook

from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.torch_internals import fast_range, graph_task_id, never_compiled
from backspan.capture.lines.labels import ORIGINAL, CodeLine
from backspan.capture.lines.tracer import LineTracer, MarkSink, Tracer
from backspan.runfile.layout import THREAD_MARK_PREFIX

# A thread that never pauses, such as one that prepares batches, gets no more marks than this.
_MOST_MARKS = 200_000


class _ThreadMarks:
    """The marks of one thread. They go into the training thread's profiler, which records all threads."""

    light = None

    def __init__(self, number: int, marks: list[int]) -> None:
        self.marks = marks
        self._prefix = f"{THREAD_MARK_PREFIX}{number}:"

    def mark(self, label: int, program_ns: int, events: int) -> int:
        with fast_range(f"{self._prefix}{len(self.marks)}"):
            self.marks.append(label)
        return len(self.marks) - 1


class WorkerThreads:
    """A thread is traced from its start, from a pool's task, or from a module's call, whichever comes first.

    Where it runs none of the program's own lines, its ops belong to the line that handed it the work.
    """

    def __init__(
        self, main: Tracer, make_tracer: Callable[[MarkSink], LineTracer[MarkSink]], guard: FailureGuard
    ) -> None:
        # Each traced thread's labels, by mark.
        self.marks: list[list[int]] = []
        self._main = main
        self._make_tracer = make_tracer
        self._guard = guard
        self._patches = Patches(guard)
        self._lock = threading.Lock()
        self._tracers: list[LineTracer[MarkSink]] = []
        self._own = threading.local()
        self._is_on = False

    def start(self) -> None:
        self._is_on = True
        self._patches.wrap(threading.Thread, "start", self._start_thread)
        self._patches.wrap(_WorkItem, "__init__", self._make_task)
        self._patches.wrap(_WorkItem, "run", self._run_task)
        self._patches.wrap(Module, "_replicate_for_data_parallel", self._replicate)
        self._patches.on_undo(register_module_forward_pre_hook(self._guard.proxy(self)._before_module).remove)

    def stop(self) -> None:
        self._is_on = False
        self._patches.undo()
        for tracer in self._tracers:
            tracer.stop()

    def _trace_this_thread(self, site: CodeLine | None) -> None:
        if not self._is_on or threading.get_ident() == self._main.window.thread or graph_task_id() != -1:
            return
        tracer: LineTracer[MarkSink] | None = getattr(self._own, "tracer", None)
        if tracer is not None:
            tracer.outer_site = site
            return
        with self._lock:
            self.marks.append([])
            tracer = self._own.tracer = self._make_tracer(_ThreadMarks(len(self.marks) - 1, self.marks[-1]))
            self._tracers.append(tracer)
        tracer.outer_site = site
        tracer.on_progress = lambda: tracer.stop() if tracer.effort > _MOST_MARKS else None
        tracer.start()

    def _start_thread(self, start: Callable[..., None], thread: threading.Thread) -> None:
        run, site = thread.run, self._main.site

        def traced_run() -> None:
            with self._guard:
                self._trace_this_thread(site)
            try:
                run()
            finally:
                vars(thread).pop("run", None)

        thread.run = traced_run  # type: ignore[method-assign]
        start(thread)

    def _make_task(self, init: Callable[..., None], task: Any, *args: Any, **kwargs: Any) -> None:
        init(task, *args, **kwargs)
        task.backspan_site = self._main.site

    def _run_task(self, run: Callable[..., None], task: Any, *args: Any) -> None:
        self._trace_this_thread(getattr(task, "backspan_site", self._main.site))
        run(task, *args)

    def _replicate(self, replicate: Callable[[Module], Module], module: Module) -> Module:
        replica = replicate(module)
        vars(replica)[ORIGINAL] = weakref.ref(module)
        return replica

    @never_compiled
    def _before_module(self, module: Module, args: Any) -> None:
        if not hasattr(self._own, "tracer"):
            self._trace_this_thread(self._main.site)
