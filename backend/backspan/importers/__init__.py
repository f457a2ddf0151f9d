"""Turns a file into a Recording. A format is one module and one row of `_FORMATS`."""

from collections.abc import Callable
from pathlib import Path

from backspan.errors import InputError
from backspan.importers import kineto, run_file
from backspan.importers.source import Source
from backspan.recording import Recording

_FORMATS: list[tuple[Callable[[Source], bool], Callable[[Source], Recording]]] = [
    (run_file.detect, run_file.read),
    (kineto.detect, kineto.read),
]


def load(path: Path) -> Recording:
    """Read a run file or a trace, going by its content. Raises InputError with the cause if it is neither."""
    with Source.open(path) as source:
        for detect, read in _FORMATS:
            if detect(source):
                return read(source)
    raise InputError("This is neither a Backspan run file nor a PyTorch profiler trace (Chrome JSON, plain or gzip).")
