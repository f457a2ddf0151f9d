"""Copies each rank's files out of an archive, in a child process, so that any ingest service can read one alone."""

import contextlib
from pathlib import Path

from backspan.errors import InputError
from backspan.files.source import CHUNK_BYTES, DAMAGE, Source, zstd
from backspan.files.zips import ZIP_MAGICS
from backspan.importers.runs import RunInput
from backspan.server.ingest import messages

# The copies may take this much space, or this multiple of the upload's.
_FREE_BYTES = 1 << 30
_MOST_RATIO = 4


def write_inputs(run: RunInput, folder: Path, upload_bytes: int) -> bool:
    """Return False if the archive must be read as a whole, which also salvages what it can of a damaged member."""
    room_bytes, paths = max(_FREE_BYTES, _MOST_RATIO * upload_bytes), []
    try:
        for rank in run.ranks:
            for index, source in enumerate(rank.sources):
                paths.append(folder / messages.input_name(rank.number or 0, index))
                room_bytes -= _copy(source, paths[-1], room_bytes)
    except (*DAMAGE, InputError):
        for path in paths:
            path.unlink(missing_ok=True)
        return False
    return True


def _copy(source: Source, path: Path, room_bytes: int) -> int:
    """Copy a member, compressed if it is not already, and return the size of the copy."""
    with source.open() as member, path.open("wb") as file, contextlib.ExitStack() as layers:
        chunk = member.read(CHUNK_BYTES)
        is_plain = source.head().startswith(chunk[:16]) and not chunk.startswith(ZIP_MAGICS)
        out = layers.enter_context(zstd.ZstdFile(file, "w", level=1)) if is_plain else file
        while chunk:
            out.write(chunk)
            if file.tell() > room_bytes:
                raise InputError("The ranks take too much space.")
            chunk = member.read(CHUNK_BYTES)
    return path.stat().st_size
