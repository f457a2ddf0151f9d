"""Decodes a small trace in a forked child, while the command imports the analysis on another core.

For such a trace the imports take about as long as the decoding. This file itself must import next to nothing.
"""

import atexit
import contextlib
import os
import pickle
import select
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backspan.model.recording import Recording

# A smaller trace is not worth a process. A larger one needs a progress bar, and would be in memory twice.
_LEAST_BYTES, _MOST_BYTES = 200_000, 5_000_000
_BLOCK_BYTES, _MOST_BLOCKS = 4 << 20, 14
Decoded = Callable[[], "Recording | None"]


def read_ahead(files: list[Path]) -> Decoded | None:
    """Return a function that waits for the recording. It gives None if the file must be read in the usual way."""
    if not (hasattr(os, "fork") and (os.cpu_count() or 1) > 1 and len(files) == 1 and _is_small_trace(files[0])):
        return None
    try:
        reading, writing = os.pipe()
        child = os.fork()
    except OSError:
        return None
    if not child:
        try:
            os.close(reading)
            _decode(files[0], writing)
        finally:
            # Whatever went wrong, the parent meets it again and reports it.
            os._exit(0)
    os.close(writing)

    def wait() -> "Recording | None":
        _grow_heap_until_readable(reading)
        try:
            with os.fdopen(reading, "rb") as pipe:
                recording: Recording | None = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            recording = None
        # The child needs some milliseconds to free its memory, so it is reaped only at exit.
        atexit.register(_reap, child)
        return recording

    return wait


def _reap(child: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)


def _grow_heap_until_readable(pipe: int) -> None:
    """Spend the wait on the page faults that the analysis would take. `keep_freed_memory` keeps the pages for it."""
    blocks: list[bytes] = []
    while len(blocks) < _MOST_BLOCKS and not select.select([pipe], [], [], 0)[0]:
        blocks.append(b"\1" * _BLOCK_BYTES)


def _is_small_trace(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.name.endswith((".json", ".json.gz")) and _LEAST_BYTES <= path.stat().st_size <= _MOST_BYTES
    return False


def _decode(path: Path, writing: int) -> None:
    import fcntl

    from backspan.files.archives import Unpacker
    from backspan.importers.kineto import trace

    with contextlib.suppress(AttributeError, OSError):
        # With Linux's usual 64 kB, the two processes would wake each other hundreds of times.
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1 << 20)
    with Unpacker() as unpacker:
        source = unpacker.file(path)
        recording = trace.read(source) if unpacker.members(source) is None and trace.detect(source) else None
    with os.fdopen(writing, "wb") as pipe:
        pickle.dump(recording, pipe, pickle.HIGHEST_PROTOCOL)
