"""Makes a rerun's two folders from the job's code."""

import shutil
from pathlib import Path

from backspan.errors import InputError
from backspan.remote.edits import Edits, encode_source


def apply_edits(code: Path, base: Path, edits: Edits) -> None:
    """Make `base` the original, and turn `code` into the edit."""
    # Cached bytecode would outlive an edit that keeps a file's size and is made in the same second.
    for cache in list(code.rglob("__pycache__")):
        shutil.rmtree(cache, ignore_errors=True)
    shutil.copytree(code, base, symlinks=True)
    for folder, texts in ((base, edits.base), (code, edits.new)):
        for name, text in texts.items():
            path = (folder / name).resolve()
            if not path.is_relative_to(folder) or not path.is_file():
                raise InputError(f"The job's code has no file {name!r} to edit.")
            path.write_bytes(encode_source(name, text))
