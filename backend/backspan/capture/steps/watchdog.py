"""A thread that looks at the capture a few times a second, since a program may stop calling its hooks."""

import _thread
import ctypes
import os
import sys
import time
from collections.abc import Callable
from types import FrameType

from backspan.capture.hooks.torch_internals import never_compiled

_PERIOD_S = 0.25
# A longer gap means that the process was suspended, which is not the program's delay.
_LONGEST_TICK_S = 2.0


class Watchdog:
    """It is no `threading.Thread`, so a program that lists or joins its threads does not meet it."""

    def __init__(self, look: Callable[[float], None]) -> None:
        """`look` gets the seconds since its last call."""
        self._look = look
        self._pid = os.getpid()
        self._thread: int | None = None
        self._running, self._ended = _thread.allocate_lock(), _thread.allocate_lock()

    def start(self) -> None:
        self._running.acquire()
        self._ended.acquire()
        self._thread = _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None and os.getpid() == self._pid:
            self._running.release()
            self._ended.acquire(timeout=1 if thread != _thread.get_ident() else 0)

    def _run(self) -> None:
        try:
            last_s = time.monotonic()
            while not self._running.acquire(timeout=_PERIOD_S):
                last_s, passed_s = time.monotonic(), time.monotonic() - last_s
                self._look(min(passed_s, _LONGEST_TICK_S))
        finally:
            self._ended.release()


class MainThreadCall:
    """Runs a function on the main thread between two of its bytecodes, as a signal handler runs, but with no signal."""

    def __init__(self, function: Callable[[FrameType | None], None]) -> None:
        """The function gets the frame that was interrupted."""
        self._function = function

    def request(self) -> None:
        if self not in _pending:
            _pending.add(self)
            # A ctypes callback would swallow a KeyboardInterrupt. `PyObject_IsTrue` fits too, and does not.
            if ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self)):
                _pending.discard(self)

    @never_compiled
    def __bool__(self) -> bool:
        _pending.discard(self)
        self._function(sys._getframe().f_back)
        return False


# The interpreter's queue holds no reference.
_pending: set[MainThreadCall] = set()
