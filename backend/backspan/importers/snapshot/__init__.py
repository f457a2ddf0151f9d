"""Imports the pickles of `torch.cuda.memory._dump_snapshot`.

The child process that opens one imports this package, so it imports the reader only when a file needs it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backspan.files.source import Progress, Source
    from backspan.model.recording import Recording

# A pickle of protocol 2 or later begins with that number.
_PROTOCOLS = tuple(bytes([0x80, version]) for version in range(2, 6))


def detect(source: Source) -> bool:
    return source.head().startswith(_PROTOCOLS)


def read(source: Source, progress: Progress) -> Recording:
    from backspan.importers.snapshot import reader

    return reader.read(source, progress)
