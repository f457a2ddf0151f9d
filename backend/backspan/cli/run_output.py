"""Chooses the paths of the run files that `backspan run` writes, so that no other file is overwritten."""

import os
import time
from pathlib import Path

from backspan.capture.options import Target
from backspan.errors import InputError
from backspan.runfile.replaceable import is_replaceable


def choose_out(out: Path | None, target: Target) -> Path:
    """Return the path that `--out` gives, or a new name. Raise InputError if a run file cannot go there."""
    out = out or _unused_name(target.default_name)
    if out.is_dir() or not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise InputError(f"Cannot write {out}: it must be a file in a folder that exists and can be written.")
    if out.exists() and Path(target.source).exists() and out.samefile(target.source):
        raise InputError(f"--out would overwrite the script {out}.")
    return out


def check_replaceable(paths: list[Path]) -> None:
    """Raise InputError if one of the paths holds something other than a run file."""
    if taken := next((path for path in paths if not is_replaceable(path)), None):
        raise InputError(f"{taken} exists and is no run file, so it is not overwritten. Name another file with --out.")


def save_run_file(run_file: Path, out: Path, *, keep_source: bool) -> Path:
    """Mask the secrets in a finished run file, move it to `out`, and return the path where it ended up."""
    from backspan.masking.run_files import mask_run_file

    mask_run_file(run_file, keep_source=keep_source)
    # The script may have saved a file of its own under that name meanwhile.
    return run_file.replace(out if is_replaceable(out) else _unused_name(str(out.with_suffix(""))))


def _unused_name(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    return Path(f"{stem}-{os.getpid()}.backspan" if Path(f"{stem}.backspan").exists() else f"{stem}.backspan")
