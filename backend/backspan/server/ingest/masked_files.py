"""Masks the run files in an upload, in a child process."""

from pathlib import Path

from backspan.errors import InputError
from backspan.masking.run_files import masked_copy
from backspan.server.ingest.child import Children
from backspan.server.ingest.messages import MaskUpload

_MASKED = "masked"


def mask_upload(upload: Path, folder: Path) -> None:
    """Write masked copies of an upload, which is one file or a folder of ranks. Call this in the child process."""
    (partial := folder / "masking").mkdir(exist_ok=True)
    for file in sorted(upload.iterdir()) if upload.is_dir() else [upload]:
        if copy := masked_copy(file, folder):
            copy.replace(partial / file.name)
    partial.replace(folder / _MASKED)


def masked_files(folder: Path) -> dict[str, Path] | None:
    """Return the copies that `mask_upload` made, by their originals' names, or None if it did not finish."""
    return {file.name: file for file in (folder / _MASKED).iterdir()} if (folder / _MASKED).exists() else None


def as_masked(children: Children, upload: Path, folder: Path) -> Path:
    """Return the upload with its secrets masked. A folder of ranks is changed in place, so it must be scratch."""
    with children.start(MaskUpload(str(upload)), folder) as child:
        child.wait()
    if cause := child.problem():
        raise InputError(f"The run's file cannot be checked for secrets, so it is not given out. {cause}")
    copies = masked_files(folder) or {}
    if not upload.is_dir():
        return copies.get(upload.name, upload)
    for name, copy in copies.items():
        copy.replace(upload / name)
    return upload
