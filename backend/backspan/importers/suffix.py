"""Names a file by its content."""

import zipfile
from pathlib import Path

from backspan import run_format
from backspan.importers.source import Source

_COMPRESSED = {b"\x1f\x8b": ".gz", b"\x28\xb5": ".zst", b"BZ": ".bz2", b"\xfd7": ".xz"}


def suffix_of(path: Path) -> str:
    with path.open("rb") as file:
        magic = file.read(2)
    if magic != b"PK":
        return ("tar" if Source.of_path(path).is_tar() else "json") + _COMPRESSED.get(magic, "")
    try:
        with zipfile.ZipFile(path) as archive:
            return "backspan" if run_format.MANIFEST in archive.namelist() else "zip"
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "zip"
