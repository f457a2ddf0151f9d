"""The backup file: a zip of each table's rows and of the blobs. docs/formats.md describes it."""

import contextlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, cast

import msgspec
from sqlalchemy import Table

from backspan.errors import InputError
from backspan.server.database import UtcTime, now
from backspan.server.services import Services
from backspan.server.transfer import Content, Moved, Row, pour, snapshot

_MANIFEST = "backup.json"
_VERSION = 1


class _Manifest(msgspec.Struct):
    version: int
    revision: str
    created: datetime


def write_backup(services: Services, out: Path) -> Moved:
    """The file appears whole or not at all, and only its owner can read it."""
    moved = Moved()
    with snapshot(services) as (content, tables), tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        (partial := Path(scratch, "backup")).touch(0o600)
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(_MANIFEST, msgspec.json.encode(_Manifest(_VERSION, content.revision, now())))
            for table in tables:
                with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
                    for row in content.rows(table):
                        member.write(msgspec.json.encode({str(name): value for name, value in row.items()}) + b"\n")
                        moved.rows += 1
                        moved.runs += table.name == "runs"
            for name in content.blobs:
                # It may have been deleted since it was listed.
                with (
                    contextlib.suppress(FileNotFoundError),
                    content.open(name) as blob,
                    archive.open(f"blobs/{name}", "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(blob, member, 1 << 20)
                    moved.files += 1
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(out)
    return moved


def restore_backup(services: Services, path: Path) -> Moved:
    try:
        with zipfile.ZipFile(path) as archive:
            return pour(_content(archive), services)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is no Backspan backup, or is damaged: {error}.") from error


def _content(archive: zipfile.ZipFile) -> Content:
    manifest = msgspec.json.decode(archive.read(_MANIFEST), type=_Manifest)
    if manifest.version > _VERSION:
        raise InputError("The backup is from a newer Backspan; upgrade this one.")

    def rows(table: Table) -> Iterator[Row]:
        times = [column.name for column in table.columns if isinstance(column.type, UtcTime)]
        with archive.open(f"tables/{table.name}.jsonl") as member:
            for row in map(msgspec.json.decode, member):
                yield row | {name: msgspec.convert(row[name], datetime | None) for name in times}

    names = [name.removeprefix("blobs/") for name in archive.namelist() if name.startswith("blobs/")]
    blobs = [name for name in names if name and not name.endswith("/")]
    return Content(manifest.revision, rows, blobs, lambda name: cast(BinaryIO, archive.open(f"blobs/{name}")))
