"""Reads the code and the edits that are stored for a job. Raises FileNotFoundError where they are gone."""

import importlib.util
import zipfile

import msgspec

from backspan.edits import Edits
from backspan.errors import InputError
from backspan.server.blobs import Blobs
from backspan.server.rerun.run_file_code import is_plain

_LARGEST_FILE_BYTES = 1 << 20


def read_edits(blobs: Blobs, job_id: str) -> Edits:
    with blobs.open(blobs.job_edits(job_id)) as file:
        return msgspec.json.decode(file.read(), type=Edits)


def python_files(blobs: Blobs, job_id: str, script: str) -> list[str]:
    """The folder's other files may hold secrets, and are not offered. The `script` may have any name."""
    with blobs.open_seekable(blobs.job_code(job_id)) as file, zipfile.ZipFile(file) as archive:
        return [
            path
            for member in archive.infolist()
            if is_plain(path := member.filename.removeprefix("./"))
            and (path.endswith((".py", ".jl")) or path == script.removeprefix("./"))
            and member.file_size <= _LARGEST_FILE_BYTES
        ]


def read_source(blobs: Blobs, job_id: str, path: str) -> str:
    with blobs.open_seekable(blobs.job_code(job_id)) as file, zipfile.ZipFile(file) as archive:
        content = archive.read(path if path in archive.namelist() else f"./{path}")
    try:
        return importlib.util.decode_source(content)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise InputError(f"{path!r} cannot be read as Python source: {error}.") from error
