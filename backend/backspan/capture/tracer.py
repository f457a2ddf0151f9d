"""Follows one thread's Python execution and marks each change of line or module in a take."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch.nn import Module

from backspan.capture.labels import NO_LABEL, Labels, Site, site_of
from backspan.capture.take import Take
from backspan.capture.torch_internals import MODULE_CALL, never_compiled
from backspan.capture.user_code import UserFiles

_CALLS_PER_CHECK = 4096
# A call into a library costs this much less than a mark.
_CALLS_PER_MARK = 16


class Tracer:
    def __init__(self, take: Take, labels: Labels, files: UserFiles) -> None:
        self.take = take
        self.label = NO_LABEL
        # Set while a loader fetches: that time has a row of its own, and datasets can run many lines.
        self.muted = False
        # Called before a new mark, and now and then while only library code runs.
        self.on_progress: Callable[[], None] | None = None
        # Called with an outermost module and its output when it returns.
        self.on_module_return: Callable[[Module, Any], None] | None = None
        self._labels = labels
        self._files = files
        self._site: Site | None = None
        self._modules: list[tuple[FrameType, Module]] = []
        self._calls = 0
        self._active = False

    @property
    def in_module(self) -> bool:
        return bool(self._modules)

    @property
    def effort(self) -> int:
        """The work done so far, in marks."""
        return len(self.take.marks) + self._calls // _CALLS_PER_MARK

    def start(self) -> None:
        """Begin in the middle of the stack: frames that are already running are traced too."""
        self._active = True
        self._previous = sys.gettrace()
        frames = _stack()
        self._previous_local = [(frame, frame.f_trace) for frame in frames]
        for frame in reversed(frames):
            frame.f_trace = self._enter(frame)
        self._site = self._user_site(frames[0])
        self._update()
        sys.settrace(self._on_call)

    def stop(self) -> None:
        """Give the thread back to the trace function that it had, such as a debugger's."""
        self._active = False
        if sys.gettrace() == self._on_call:
            sys.settrace(self._previous)
            for frame, local in self._previous_local:
                frame.f_trace = local
        self._previous_local = []

    def mark(self) -> int:
        return self.take.mark(self.label)

    @never_compiled
    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not self._active:
            sys.settrace(self._previous)
            return None
        self._calls += 1
        code = frame.f_code
        if code is MODULE_CALL or self._files[code.co_filename] or code.co_name == "forward":
            local = self._enter(frame)
            self._update()
            return local
        if self.on_progress and not self._calls % _CALLS_PER_CHECK:
            self.on_progress()
        return None

    def _enter(self, frame: FrameType) -> Any:
        code = frame.f_code
        is_users = self._files[code.co_filename]
        if code is MODULE_CALL or code.co_name == "forward":
            module = frame.f_locals.get("self")
            if isinstance(module, Module):
                self._labels.note_module(module, None if self._modules else self._files.innermost(frame.f_back))
                self._modules.append((frame, module))
                frame.f_trace_lines = is_users
                return self._on_event
        return self._on_event if is_users else None

    @never_compiled
    def _on_event(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not self._active:
            return None
        if event == "line":
            self._site = site_of(frame)
            self._update()
        elif event == "return":
            module = self._modules.pop()[1] if self._modules and self._modules[-1][0] is frame else None
            self._site = self._user_site(frame.f_back)
            self._update()
            if module is not None and not self._modules and self.on_module_return:
                self.on_module_return(module, arg)
        return self._on_event

    def _update(self) -> None:
        if self.muted:
            return
        label = self._labels.id_of(self._site, id(self._modules[-1][1]) if self._modules else None)
        if label != self.label:
            if self.on_progress:
                self.on_progress()
            self.label = label
            if self._active:
                self.mark()

    def _user_site(self, frame: FrameType | None) -> Site | None:
        frame = self._files.innermost(frame)
        return site_of(frame) if frame else None


def _stack() -> list[FrameType]:
    frames = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames
