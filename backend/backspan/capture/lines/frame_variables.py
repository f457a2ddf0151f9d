"""Reads a frame's variables without keeping their values alive."""

import ctypes
import sys
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

# The frame, a variable here and the argument of `getrefcount` refer to a snapshot that the program does not hold.
_OWN_REFERENCES = 3


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Return a copy of the frame's local variables.

    In Python 3.11 and 3.12, `f_locals` leaves a snapshot on a function's frame. A training loop's frame would hold the
    tensors of that moment for good. Python 3.10 renews the snapshot at each traced line, and 3.13 makes none.
    """
    snapshot = frame.f_locals
    found = dict(snapshot)
    is_kept = (3, 11) <= sys.version_info < (3, 13) and frame.f_code.co_flags & CO_OPTIMIZED
    if is_kept and sys.getrefcount(snapshot) <= _OWN_REFERENCES:
        # This writes the same values back, and keeps a trace function's return from writing the emptied snapshot.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        snapshot.clear()
    return found
