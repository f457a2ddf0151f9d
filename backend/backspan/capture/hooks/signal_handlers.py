"""Keeps the program's signal handlers working. Python runs them in whatever code is executing, which may be ours."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import FrameType

_Handler = Callable[[int, FrameType | None], object]
_NUMBERS = [int(number) for number in signal.valid_signals()]
# The public functions turn their results into enums, which takes twenty times as long.
_table = sys.modules["_signal"]
_sigaction = ctypes.CDLL(None).sigaction
_SIGACTION_BYTES = 256


def came_from_handler(error: BaseException) -> bool:
    """A handler is called with a signal's number and its caller's frame. It may have uninstalled itself since."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(_is_handling(frame, caller) for caller, frame in pairwise(frames))


@contextlib.contextmanager
def handlers_deferred() -> Iterator[None]:
    """Run the program's handlers after the block.

    In it, a handler's exception would leave the work half done, or be lost in a finaliser that the work set off.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: one for number in _NUMBERS if is_main and callable(one := _table.getsignal(number))}
    arrived: dict[int, None] = {}
    is_deferring = True

    def stand_in(number: int, frame: FrameType | None) -> None:
        if is_deferring:
            arrived[number] = None
        else:
            _run(handlers[number], number)

    try:
        for number in handlers:
            _install(number, stand_in)
        yield
    finally:
        is_deferring = False
        with contextlib.ExitStack() as afterwards:
            for number in reversed(arrived):
                afterwards.callback(_run, handlers[number], number)
            for number, handler in handlers.items():
                afterwards.callback(_install, number, handler)


def _install(number: int, handler: _Handler) -> None:
    """Change only Python's table. The kernel's flags, and a handler that native code has put there, stay."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    _table.signal(number, handler)
    _sigaction(number, action, None)


def _run(handler: _Handler, number: int) -> None:
    handler(number, sys._getframe())


def _is_handling(frame: FrameType, caller: FrameType) -> bool:
    values = [one for value in frame.f_locals.values() for one in (value if type(value) is tuple else [value])]
    return any(type(number) is int and after is caller for number, after in pairwise(values))
