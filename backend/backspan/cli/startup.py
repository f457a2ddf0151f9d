"""Shortens the start-up of a command."""

import contextlib
import gc
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextlib.contextmanager
def fast_imports() -> Iterator[None]:
    """Keep the garbage collector off the modules that the block imports, both now and at exit.

    Modules live as long as the process, so scanning their objects frees nothing.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed arrays. By default each new array faults in fresh pages."""
    import ctypes

    with contextlib.suppress(AttributeError, OSError, TypeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
