"""Times garbage collection, and the calls that the program's lines make outside torch, in the detail steps."""

import contextlib
import gc
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from backspan.capture.hooks.suspend import suspension
from backspan.capture.hooks.torch_internals import never_compiled
from backspan.capture.lines.callee_names import array_use, built_in_callee, calls_wait, python_callee
from backspan.capture.lines.labels import CodeLine
from backspan.capture.lines.tracer import LineTracer, Tracer
from backspan.capture.lines.user_code import UserFiles
from backspan.capture.observers.base import Observer
from backspan.model.locations import Site
from backspan.model.observed.all import Observed
from backspan.model.observed.python_calls import COLLECTION, PythonCalls, TimedCall

# A line, the function that it is in a call of, and whether a loader is fetching.
_Key = tuple[CodeLine, str, bool]
_MOST_CALLS = 1000
_MOST_STEPS = 5
# A call that never takes this long in a step is left out.
_LEAST_NS = 20_000
# How many frames lie at most between a trace function and a collection that it sets off.
_TRACER_DEPTH = 6


class CallObserver(Observer):
    subject = "the calls between ops"
    _timer: "_CallTimer | None" = None

    def detail_tracer_made(self, tracer: Tracer) -> None:
        self._timer = tracer.companion = _CallTimer(tracer, self.parts.files)

    def add_to(self, observed: Observed) -> None:
        if (timer := self._timer) is None:
            return
        # The program's variables must not outlive it, or their finalizers would not run.
        variables, timer.globals = timer.globals, {}
        if timer.failure:
            raise timer.failure
        steps = timer.steps[-min(len(timer.tracer.window.steps), _MOST_STEPS) :]
        timed = [_timed_call(key, steps) for key in dict.fromkeys(key for step in steps for key in step)]
        timed.sort(key=lambda call: -max(call.duration_ns))
        kept = [call for call in timed[:_MOST_CALLS] if max(call.duration_ns) >= _LEAST_NS]
        lines = self._lines_run(timer, variables)
        uses = [(site, use) for site, text in lines.items() if (use := array_use(text, variables[site.file]))]
        observed.python = PythonCalls(kept, uses, [site for site, text in lines.items() if calls_wait(text)])

    def _lines_run(self, timer: "_CallTimer", files: Iterable[str]) -> dict[Site, str]:
        """Return the text of each line of these files that ran in the detail steps."""
        marked = set(timer.tracer.window.marks)
        sites = [site for (site, _, _), label in self.parts.labels.ids.items() if site and label in marked]
        sites += [site for step in timer.steps for site, _, in_loader in step if in_loader]
        texts = {name: file.text.split("\n") for name in files if (file := self.parts.files[name])}
        lines = {Site(*site): "".join(texts.get(site.filename, [])[site.line - 1 : site.line]) for site in sites}
        return {site: text for site, text in lines.items() if text}


def _timed_call(key: _Key, steps: list[dict[_Key, list[int]]]) -> TimedCall:
    calls, duration_ns, events = map(list, zip(*(step.get(key, (0, 0, 0)) for step in steps), strict=True))
    return TimedCall(Site(*key[0]), key[1], key[2], calls, duration_ns, events)


class _CallTimer:
    """A profile function that runs beside the tracer, and counts its own time as the tracer's."""

    def __init__(self, tracer: Tracer, files: UserFiles) -> None:
        self.tracer = tracer
        self.failure: Exception | None = None
        # For each finished step and each key: its calls, time and events.
        self.steps: list[dict[_Key, list[int]]] = []
        self.globals: dict[str, dict[str, Any]] = {}
        self._files = files
        self._sums: dict[_Key, list[int]] | None = None
        self._names: dict[object, str] = {}
        self._callee, self._in_loader = "", False
        # The callees that are waiting for a function that they called back.
        self._outer: list[str] = []
        self._key: _Key | None = None
        self._since_ns = self._since_events = self._collecting_ns = 0

    def start(self) -> None:
        """A thread has one profile function, so the program's own is left in place."""
        if sys.getprofile() is not None:
            return
        frame: FrameType | None = sys._getframe()
        while frame := self._files.charged(frame):
            self.globals[frame.f_code.co_filename], frame = frame.f_globals, frame.f_back
        gc.callbacks.append(self._on_collection)
        sys.setprofile(self._on_event)

    def stop(self) -> None:
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._on_collection)

    def step_ended(self) -> None:
        if self._sums is not None:
            self.steps.append(self._sums)
        self._sums, self._key = defaultdict(lambda: [0, 0, 0]), None

    def line_changed(self) -> None:
        self._switch(self._callee)

    @never_compiled
    def _on_event(self, frame: FrameType, event: str, arg: Any) -> None:
        tracer, files = self.tracer, self._files
        tracer.entered_ns = perf_counter_ns()
        tracer.events += 1
        try:
            code = frame.f_code
            if not tracer.is_tracing:
                self.stop()
            elif files[code.co_filename]:
                self._in_program(frame, event, arg)
            elif event[:2] != "c_" and (caller := frame.f_back) and files[caller.f_code.co_filename]:
                if event == "return":
                    self._switch(self._outer.pop() if self._outer else "")
                else:
                    self._outer.append(self._callee)
                    self._switch(self._name_of(code, frame), calls=1)
            if tracer.muted != self._in_loader:
                self._switch(self._callee)
        except Exception as error:
            self.failure = error
            self.stop()
        tracer.spent_ns += perf_counter_ns() - tracer.entered_ns

    def _in_program(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "call":
            self.globals[frame.f_code.co_filename] = frame.f_globals
            self._outer.append(self._callee)
            self._switch("")
        elif event == "return":
            self._switch(self._outer.pop() if self._outer else "")
        elif event == "c_call":
            key = arg.__module__, arg.__qualname__
            if (name := self._names.get(key)) is None:
                name = self._names[key] = built_in_callee(arg)
            self._switch(name, calls=1)
        else:
            self._switch("")

    def _name_of(self, code: CodeType, frame: FrameType) -> str:
        if (name := self._names.get(code)) is None:
            name = self._names[code] = python_callee(frame)
        return name

    def _switch(self, callee: str, calls: int = 0) -> None:
        """Add the time since the last switch to its key, and begin the next."""
        tracer, sums = self.tracer, self._sums
        self._callee, self._in_loader = callee, tracer.muted
        if sums is None:
            return
        now_ns = tracer.entered_ns - tracer.spent_ns
        if self._key:
            total = sums[self._key]
            total[1] += now_ns - self._since_ns
            total[2] += tracer.events - self._since_events
        self._key = (tracer.site, callee, tracer.muted) if tracer.site and (callee or tracer.muted) else None
        if self._key:
            sums[self._key][0] += calls
            self._since_ns, self._since_events = now_ns, tracer.events

    @never_compiled
    def _on_collection(self, phase: str, _: object) -> None:
        tracer = self.tracer
        if threading.get_ident() != tracer.window.thread or self._sums is None or tracer.site is None:
            return
        if phase == "start":
            self._collecting_ns = perf_counter_ns()
            return
        duration_ns = perf_counter_ns() - self._collecting_ns
        if suspension.is_on or not self._collecting_ns or "gc.collect" in (self._callee, *self._outer[-1:]):
            return
        total = self._sums[tracer.site, COLLECTION, tracer.muted]
        total[0], total[1] = total[0] + 1, total[1] + duration_ns
        self._since_ns += duration_ns * (self._key is not None)
        # The program's objects make a collection due, but it is often the tracer's allocation that sets it off.
        if _is_in_tracer(sys._getframe()):
            tracer.spent_ns -= duration_ns


def _is_in_tracer(frame: FrameType | None) -> bool:
    for _ in range(_TRACER_DEPTH):
        if frame is None or (frame := frame.f_back) is None:
            return False
        if frame.f_code in _TRACE_FUNCTIONS:
            return True
    return False


_TRACE_FUNCTIONS = {function.__code__ for function in (LineTracer._on_call, LineTracer._on_event, _CallTimer._on_event)}
