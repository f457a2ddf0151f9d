"""Changes Kineto's settings for the moment in which a profiler starts or stops, and puts them back."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

import torch

# Kineto's `USDT:` lines rank above its errors, and this ranks above those.
_SILENT = 6


@contextlib.contextmanager
def kineto_silenced() -> Iterator[None]:
    """Keep Kineto from logging, unless the user has chosen its level.

    KINETO_LOG_LEVEL would not do: it is read once, and would silence the script's own profiler too.
    """
    level = None if os.environ.get("KINETO_LOG_LEVEL") else _log_level()
    if level is None:
        yield
        return
    earlier, level.value = level.value, _SILENT
    try:
        yield
    finally:
        level.value = earlier


@functools.cache
def _log_level() -> ctypes.c_int | None:
    """Return Kineto's own variable, or None if this build does not export it."""
    try:
        return ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "_ZN9libkineto6Logger14severityLevel_E")
    except (OSError, ValueError):
        return None


@contextlib.contextmanager
def cupti_kept_attached() -> Iterator[None]:
    """CUPTI is torn down on another thread, so a profiler that follows at once would get no kernels, or crash."""
    earlier = os.environ.get("TEARDOWN_CUPTI")
    os.environ["TEARDOWN_CUPTI"] = "0"
    try:
        yield
    finally:
        if earlier is None:
            del os.environ["TEARDOWN_CUPTI"]
        else:
            os.environ["TEARDOWN_CUPTI"] = earlier
