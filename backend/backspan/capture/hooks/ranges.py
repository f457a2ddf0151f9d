"""Hooks into `record_function` ranges: the user's, and those that torch puts around loaders and optimizers."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Protocol

from torch.autograd.profiler import record_function

from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.torch_internals import never_compiled
from backspan.runfile.layout import RANGE_PREFIX

_enter: Callable[..., object] = record_function.__enter__
_exit: Callable[..., object] = record_function.__exit__

# The prefixes of the names that each observer wants, and its callback.
_exit_observers: list[tuple[tuple[str, ...], Callable[[str], None]]] = []


def observe_exits(prefixes: tuple[str, ...], on_exit: Callable[[str], None]) -> None:
    """For the rest of the process, call back just after a range has ended normally, during captures too.

    The frame that holds the range is the callback's `sys._getframe(2)`. It is not passed, since that takes time.
    """

    @functools.wraps(_exit)
    @never_compiled
    def leave(span: record_function, kind: Any, error: Any, traceback: Any) -> None:
        _exit(span, kind, error, traceback)
        if span.name.startswith(prefixes) and kind is None:
            on_exit(span.name)

    _exit_observers.append((prefixes, on_exit))
    record_function.__exit__ = leave  # type: ignore[method-assign]


class RangeSink(Protocol):
    """Takes one thread's ranges while no profiler records them."""

    def range_begins(self, name: str) -> None: ...
    def range_ends(self, name: str) -> None: ...


class _OpenRanges(threading.local):
    def __init__(self) -> None:
        self.ranges: list[record_function] = []


class RangeHooks:
    def __init__(
        self,
        prefixes: tuple[str, ...],
        on_enter: Callable[[str, FrameType], None],
        on_exit: Callable[[str, FrameType, bool], None],
    ) -> None:
        """Call back for the ranges whose names have one of the `prefixes`.

        The callbacks get the range's name and the frame that holds it, and on exit whether it ended normally.
        """
        # Torch writes invalid JSON for a name with a quote, and "unknown" for one outside ASCII. Such names are
        # recorded under an alias.
        self.aliases: dict[str, str] = {}
        # Whether Backspan's own profiler is starting or stopping.
        self.switching = False
        self._recording = False
        self._open = _OpenRanges()
        self._sinks: dict[int, RangeSink] = {}

        @functools.wraps(_enter)
        @never_compiled
        def enter(span: record_function) -> record_function:
            if span.name.startswith(prefixes):
                on_enter(span.name, sys._getframe(1))
            self._begin(span)
            self._open.ranges.append(span)
            if sink := self._sinks.get(threading.get_ident()):
                sink.range_begins(span.name)
            return span

        @functools.wraps(_exit)
        @never_compiled
        def leave(span: record_function, kind: Any, error: Any, traceback: Any) -> None:
            _exit(span, kind, error, traceback)
            if sink := self._sinks.get(threading.get_ident()):
                sink.range_ends(span.name)
            if span in self._open.ranges:
                self._open.ranges.remove(span)
            if span.name.startswith(prefixes):
                on_exit(span.name, sys._getframe(1), kind is None)
            for wanted, observer in _exit_observers:
                if span.name.startswith(wanted) and kind is None:
                    observer(span.name)

        self._replacements = {"__enter__": enter, "__exit__": leave}

    def install(self, patches: Patches) -> None:
        for name, replacement in self._replacements.items():
            patches.replace(record_function, name, replacement)

    def report_to(self, sink: RangeSink) -> None:
        """Pass on this thread's ranges, beginning with those that are open."""
        self._sinks[threading.get_ident()] = sink
        for span in self._open.ranges:
            sink.range_begins(span.name)

    def stop_reporting(self, sink: RangeSink) -> None:
        self._sinks = {thread: other for thread, other in self._sinks.items() if other is not sink}

    @contextlib.contextmanager
    def reopened(self, *, recording: bool) -> Iterator[None]:
        """End this thread's open ranges while a profiler starts or stops, and begin them again after.

        A range that began under one profiler and ends under another would write to freed memory, and one
        that began before the profiler would be missing from its trace.
        """
        for span in reversed(self._open.ranges):
            _exit(span, None, None, None)
        self.switching = True
        try:
            yield
        finally:
            self.switching = False
            self._recording = recording
            for span in self._open.ranges:
                self._begin(span)

    def _begin(self, span: record_function) -> None:
        name = span.name
        if self._recording and not (name.isascii() and name.isprintable() and '"' not in name and "\\" not in name):
            span.name = self.aliases.setdefault(name, f"{RANGE_PREFIX}{len(self.aliases)}")
        try:
            _enter(span)
        finally:
            span.name = name
