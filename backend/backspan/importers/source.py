"""Opens a file and undoes its compression before any importer sees it."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from backspan.errors import InputError

# A trace is decoded in memory, where it takes about three times this.
MAX_CONTENT_BYTES = 4 << 30
_CHUNK_BYTES = 16 << 20


@dataclass
class Source:
    path: Path
    archive: zipfile.ZipFile | None

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: Path) -> Iterator[Source]:
        try:
            with path.open("rb") as file:
                magic = file.read(4)
            if not magic:
                raise InputError("The file is empty.")
            with zipfile.ZipFile(path) if magic == b"PK\x03\x04" else contextlib.nullcontext() as archive:
                yield cls(path, archive)
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise InputError(f"The compressed file is damaged or cut off: {error}.") from error
        except OSError as error:
            raise InputError(f"The file cannot be read: {error.strerror or error}.") from error

    @cached_property
    def content(self) -> bytes:
        """The file as UTF-8, decompressed; nothing for an archive."""
        if self.archive:
            return b""
        with self.path.open("rb") as file:
            content = _read(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return content.decode("utf-16", errors="replace").encode()
        return content.removeprefix(codecs.BOM_UTF8)

    def has_member(self, name: str) -> bool:
        return self.archive is not None and name in self.archive.namelist()

    def member(self, name: str) -> bytes:
        if self.archive is None or not self.has_member(name):
            raise InputError(f"The archive is incomplete: it has no {name}.")
        if self.archive.getinfo(name).flag_bits & 1:
            raise InputError("The archive is encrypted.")
        with self.archive.open(name) as file:
            return _read(file)


def _read(file: IO[bytes] | BufferedIOBase) -> bytes:
    chunks: list[bytes] = []
    size = 0
    while chunk := file.read(_CHUNK_BYTES):
        size += len(chunk)
        if size > MAX_CONTENT_BYTES:
            raise InputError(f"The trace is over {MAX_CONTENT_BYTES >> 30} GiB once decompressed. Record fewer steps.")
        chunks.append(chunk)
    return b"".join(chunks)
