"""Shares a thread's single `sys.settrace` slot with a debugger or a coverage tool."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from backspan.capture.hooks.torch_internals import never_compiled

Trace = Callable[[FrameType, str, Any], Any]


class TraceSlot:
    """Installs our trace function, and forwards to `other_trace` exactly the events that it would get alone."""

    def __init__(self, on_call: Trace, enter: Callable[[list[FrameType]], list[Trace | None]]) -> None:
        """`enter` gets the running frames, outermost first, and returns their local trace functions."""
        self.other_trace: Any = None
        self.is_open = False
        self._on_call = on_call
        self._enter = enter
        self._installed: Trace | None = None

    @property
    def is_on_this_thread(self) -> bool:
        return _open.slot is self

    @property
    def was_replaced(self) -> bool:
        """Whether someone has replaced the trace function of this thread, as `breakpoint()` does."""
        return _open.slot is self and sys.gettrace() is not self._installed

    def open(self, innermost: FrameType) -> None:
        """Trace this thread, including its running frames. Any current trace function becomes `other_trace`."""
        self.is_open, self.other_trace = True, sys.gettrace()
        self._installed = self._call_both if self.other_trace else self._on_call
        frames = _stack(innermost)
        for frame, ours in zip(frames, self._enter(frames), strict=True):
            _restore_trace(frame)
            if ours or frame.f_trace:
                frame.f_trace = _SharedFrameTrace(self, frame, ours, frame.f_trace)
        _open.slot = self
        sys.settrace(self._installed)

    def pause(self) -> Callable[[], None]:
        """Take our function out of the slot, and return what puts it back. There must be no `other_trace`."""
        installed, self._installed = self._installed, None
        sys.settrace(None)

        def resume() -> None:
            if _open.slot is self and self._installed is None and sys.gettrace() is None:
                self._installed = installed
                sys.settrace(installed)

        return resume

    def close(self) -> None:
        """Restore the other trace function. On any other thread this does nothing, as `settrace` is per thread."""
        if _open.slot is not self:
            return
        _open.slot, self.is_open = None, False
        # A variable that held this frame would form a cycle, which keeps the variables of all its callers alive.
        for frame in _stack(sys._getframe(1)):
            _restore_trace(frame)
        if sys.gettrace() is self._installed:
            sys.settrace(self.other_trace)

    @never_compiled
    def _call_both(self, frame: FrameType, event: str, arg: Any) -> Any:
        # A generator that resumes still has the function that it was given before.
        _restore_trace(frame)
        theirs = (self.other_trace(frame, event, arg) if self.other_trace else None) or frame.f_trace
        self._reclaim(frame.f_back or frame)
        ours = self._on_call(frame, event, arg)
        return _SharedFrameTrace(self, frame, ours, theirs) if self.is_open and (ours or theirs) else theirs

    def _reclaim(self, frame: FrameType) -> None:
        """Take the slot back after the other function ran: coverage reinstalls itself, and a debugger may detach."""
        if not self.was_replaced:
            return
        if sys.gettrace() is self.other_trace is not None:
            sys.settrace(self._installed)
        else:
            self.open(frame)


class _SharedFrameTrace:
    """A frame's local trace function that calls both ours and the other tool's."""

    def __init__(self, slot: TraceSlot, frame: FrameType, ours: Trace | None, theirs: Trace | None) -> None:
        self.theirs = theirs
        self.they_want_lines = frame.f_trace_lines
        self._slot = slot
        self._ours = ours
        frame.f_trace_lines |= ours is not None

    @never_compiled
    def __call__(self, frame: FrameType, event: str, arg: Any) -> None:
        slot = self._slot
        if self.theirs and (slot.other_trace or slot.was_replaced) and (self.they_want_lines or event != "line"):
            self.theirs = self.theirs(frame, event, arg) or self.theirs
            slot._reclaim(frame)
        if self._ours:
            self._ours(frame, event, arg)


class _OpenSlot(threading.local):
    slot: TraceSlot | None = None


_open = _OpenSlot()


def close_this_threads_slot() -> None:
    if _open.slot:
        _open.slot.close()


def _restore_trace(frame: FrameType) -> None:
    local = frame.f_trace
    if isinstance(local, _SharedFrameTrace):
        frame.f_trace, frame.f_trace_lines = local.theirs, local.they_want_lines


def _stack(innermost: FrameType) -> list[FrameType]:
    frames = [innermost]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames[::-1]
