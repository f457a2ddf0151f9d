"""Reads a file, on disk or in an archive, as a stream of decompressed bytes or of UTF-8."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import io
import json
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backspan.errors import InputError, LimitError
from backspan.files.gunzip import Gunzip

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_CONTENT_BYTES = 64 << 30
# Small enough for the objects of one chunk's events to stay in the processor's cache.
CHUNK_BYTES = 1 << 19
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)
# After this many bytes, the size of the rest of a file can be estimated.
_SAMPLE_BYTES = 64 << 20
_MOST_LAYERS = 3
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): lambda file: io.BufferedReader(Gunzip(file)),
    # The second magic number is the skippable frame that pzstd writes first. `zstd --long` needs the large window.
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): lambda file: zstd.ZstdFile(
        file, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
    (b"BZh",): bz2.BZ2File,
    (b"\xfd7zXZ",): lzma.LZMAFile,
}

# A callback that receives the share of the work that is done, from 0 to 1.
Progress = Callable[[float], None]


def no_progress(share: float) -> None:
    pass


def part_of(progress: Progress, start: float, width: float) -> Progress:
    """Return a callback that maps one task's progress to a part of the whole."""
    return lambda share: progress(start + share * width)


@dataclass(frozen=True)
class Source:
    name: str
    size_bytes: int
    # Returns a buffered binary file.
    opener: Callable[[], Any]
    # Where another process can open it, unless it is inside an archive.
    path: Path | None = None

    @classmethod
    def of_path(cls, path: Path, name: str | None = None) -> Source:
        with _readable():
            return cls(name or path.name, path.stat().st_size, lambda: path.open("rb"), path)

    def open(self) -> Any:
        with _readable():
            return self.opener()

    def head(self) -> bytes:
        """Return the first chunk of the decompressed content."""
        with contextlib.closing(Content(self).decompressed()) as chunks:
            return next(chunks, b"")

    def is_tar(self) -> bool:
        return self.head()[257:262] == b"ustar"


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"The archive's member cannot be read: {error}.") from error


class Content:
    """One pass over a source. If the compression is damaged, the pass ends early and `damage` says why."""

    def __init__(self, source: Source, progress: Progress = no_progress) -> None:
        self.damage: str | None = None
        self._source = source
        self._progress = progress
        self.size_bytes = 0
        self._share = 0.0

    def exceeds(self, count_so_far: int, limit: int) -> bool:
        """Return whether a count is over its limit, or at this rate will be twice the limit by the file's end."""
        return count_so_far > limit or (self.size_bytes > _SAMPLE_BYTES and count_so_far > 2 * limit * self._share)

    def text(self) -> Iterator[bytes]:
        """Yield the content as UTF-8 with no byte order mark.

        UTF-16 and UTF-32 are converted. UTF-8 passes through unchecked, so decode it with `errors="replace"`.
        """
        decoder = None
        for index, chunk in enumerate(self.decompressed()):
            if index == 0:
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
                if not (encoding := json.detect_encoding(chunk)).startswith("utf-8"):
                    decoder = codecs.getincrementaldecoder(encoding)("replace")
            yield decoder.decode(chunk).encode() if decoder else chunk

    def decompressed(self) -> Generator[bytes, None, None]:
        with self._source.open() as raw, contextlib.ExitStack() as layers:
            parts: list[bytes] = []
            held = 0
            try:
                file = _unwrapped(raw, layers)
                # Read in small steps, since a read that meets damage loses what it had decompressed.
                while part := file.read1(CHUNK_BYTES):
                    parts.append(part)
                    held += len(part)
                    if held >= CHUNK_BYTES:
                        self._count(held, raw.tell())
                        yield b"".join(parts)
                        parts, held = [], 0
            except DAMAGE as error:
                self.damage = str(error).rstrip(".") or "it ends early"
            if parts:
                self._count(held, self._source.size_bytes)
                yield b"".join(parts)

    def _count(self, size_bytes: int, position: int) -> None:
        self.size_bytes += size_bytes
        self._share = min(position / max(self._source.size_bytes, 1), 1)
        if self.exceeds(self.size_bytes, MAX_CONTENT_BYTES):
            raise too_large()
        self._progress(self._share)


def whole(chunks: Iterator[bytes], most_bytes: int, refusal: LimitError) -> bytes:
    """Join the chunks, for a format that cannot be streamed. Raises `refusal` once they exceed `most_bytes`."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        if len(held) > most_bytes:
            raise refusal
    return bytes(held)


def too_large() -> LimitError:
    return LimitError(
        f"The file is over the limit of {MAX_CONTENT_BYTES >> 30} GiB once decompressed. Record fewer steps."
    )


def _unwrapped(file: Any, layers: contextlib.ExitStack) -> Any:
    """Wrap the file in a decompressor for each layer of compression."""
    for _ in range(_MOST_LAYERS):
        magic = file.peek(8)
        undo = next((undo for starts, undo in _DECOMPRESSORS.items() if magic.startswith(starts)), None)
        if undo is None:
            break
        file = layers.enter_context(undo(file))
    return file
