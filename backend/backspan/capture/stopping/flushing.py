"""Writes out what a script has printed or logged, as a normal exit would. Importable without torch."""

import _thread
import array
import contextlib
import ctypes
import fcntl
import io
import os
import stat
import sys
import termios
import threading
from collections.abc import Iterable
from typing import Any

from backspan.capture.hooks.instances import instances_of
from backspan.capture.processes.polling import wait_until

# A pipe may be full, or locked by a blocked thread, and its reader may never read.
_PIPE_S = 1.0


def flush_output() -> None:
    gzip = sys.modules.get("gzip")
    # Each kind writes into a later one, so they are flushed in this order. Subclasses are left alone, since their
    # `flush` may upload or save.
    kinds = [io.TextIOWrapper, *([gzip.GzipFile] if gzip else []), io.BufferedWriter, io.BufferedRandom]
    # Classes are compared by id, since a metaclass may give them any equality.
    layers = {id(kind): layer for layer, kind in enumerate(kinds)}
    files = sorted(
        (one for one in instances_of(*kinds) if id(type(one)) in layers), key=lambda one: layers[id(type(one))]
    )
    streams: list[Any] = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    _flush([*streams, *(file for file in files if stat.S_ISREG(_mode_if_writable(file)))])
    ctypes.CDLL(None).fflush(None)
    if pipes := [file for file in files if stat.S_ISFIFO(_mode_if_writable(file))]:
        _flush_pipes(pipes)


def _flush_pipes(pipes: list[Any]) -> None:
    """Flush pipes, and give their readers, such as `tee`, a moment to empty them."""
    done = threading.Event()

    def flush() -> None:
        _flush(pipes)
        done.set()

    _thread.start_new_thread(flush, ())
    done.wait(_PIPE_S)
    wait_until(lambda: not any(map(_unread_bytes, pipes)), _PIPE_S, 0.01)


def _flush(streams: Iterable[Any]) -> None:
    for stream in streams:
        try:
            stream.flush()
        except (ValueError, AttributeError, BrokenPipeError):
            # The stream is closed, has no reader, or is None or another object that cannot flush.
            continue
        except Exception as error:
            # The stream may be any object of the script's, and the others must still be flushed.
            with contextlib.suppress(OSError):
                os.write(2, f"backspan: could not flush the script's output: {error!r}\n".encode(errors="replace"))


def _mode_if_writable(file: Any) -> int:
    try:
        return os.fstat(file.fileno()).st_mode if file.writable() else 0
    except (OSError, ValueError, AttributeError, TypeError):
        return 0


def _unread_bytes(pipe: Any) -> int:
    count = array.array("i", [0])
    with contextlib.suppress(OSError, ValueError):
        fcntl.ioctl(pipe.fileno(), termios.FIONREAD, count)
    return count[0]
