"""Keeps the warnings of torch's C++ log out of a program's output while it is captured."""

import contextlib
import ctypes
from collections.abc import Callable

import torch

_ERROR = 2


def hide_native_warnings() -> Callable[[], None]:
    """Return a function that shows them again. The profiler warns of each free of memory that is older than itself.

    TORCH_CPP_LOG_LEVEL would hide the program's own warnings for its whole life.
    """
    with contextlib.suppress(OSError, ValueError):
        level = ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
        # A user who has asked for more than warnings gets them.
        if (before := level.value) == _ERROR - 1:
            level.value = _ERROR
            return lambda: setattr(level, "value", before)
    return lambda: None
