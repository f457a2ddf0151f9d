"""Stores blobs as files in the data folder, which only their owner can read.

A file is written, synced and renamed before any row refers to it. This is hand-written because libraries do not give
the same guarantees: fsspec's local file system never calls fsync, and obstore's creates files and folders that all
users can read.
"""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import BinaryIO

import filelock

KINDS = ("runs", "parts", "jobs")
_SCRATCH = re.compile(r"[0-9a-f]{16}")
# These files of a run exist only so that its ranks can be read one by one.
_INTERIM = r"rank-\d+\.(result|input-\d+)|ranks\.json"
_NAME = re.compile(
    rf"runs/[0-9a-f]{{12}}/(upload|events[\w-]*\.parquet|{_INTERIM})|parts/[0-9a-f]{{12}}|jobs/[0-9a-f]{{12}}\.[\w.]+"
)


class Blobs:
    """The local blob store. A blob is named by its path in the data folder, even if a subclass keeps it elsewhere."""

    def __init__(self, root: Path) -> None:
        self.root = root
        shared = root / "scratch"
        shared.mkdir(mode=0o700, exist_ok=True)
        self.own_scratch = shared / secrets.token_hex(8)
        # Several processes may share the data folder. Each locks its own scratch folder while it lives, so an unlocked
        # one is abandoned and can be removed.
        self._lock = filelock.FileLock(self.own_scratch / "lock", mode=0o600, thread_local=False)
        with filelock.FileLock(root / "scratch.lock", mode=0o600):
            for folder in (folder for folder in shared.iterdir() if _SCRATCH.fullmatch(folder.name)):
                with contextlib.suppress(OSError), filelock.FileLock(folder / "lock", mode=0o600, blocking=False):
                    shutil.rmtree(folder, ignore_errors=True)
            self.own_scratch.mkdir(mode=0o700)
            self._lock.acquire()

    def close(self) -> None:
        self._lock.release()
        shutil.rmtree(self.own_scratch, ignore_errors=True)

    def prepare(self) -> None:
        """Make private any files that an earlier release left readable by others. Call this before serving."""
        for lock in filter(Path.exists, (self.root / "lock", self.root / "scratch.lock")):
            lock.chmod(0o600)
        if all(_SCRATCH.fullmatch(path.name) for path in self.own_scratch.parent.iterdir()):
            self.own_scratch.parent.chmod(0o700)
        for folder in (self.root / kind for kind in KINDS):
            if folder.exists() and folder.stat().st_mode & 0o077:
                found = _files_in(folder)
                ours = [path for path in found if self.is_blob(path)]
                folders = [*{path.parent for path in ours} - {folder}, *([folder] if ours == found else [])]
                # Change the top folder last, so that the next start finishes the work if this one is interrupted.
                for path in [*ours, *folders]:
                    with contextlib.suppress(FileNotFoundError):
                        path.chmod(0o700 if path.is_dir() else 0o600)

    def upload(self, run_id: str) -> Path:
        return self.root / "runs" / run_id / "upload"

    def of_run(self, run_id: str, name: str) -> Path:
        return self.root / "runs" / run_id / name

    def part(self, blob_id: str) -> Path:
        return self.root / "parts" / blob_id

    def job_code(self, job_id: str) -> Path:
        return self.root / "jobs" / f"{job_id}.zip"

    def job_edits(self, job_id: str) -> Path:
        return self.root / "jobs" / f"{job_id}.edits.json"

    def is_blob(self, path: Path) -> bool:
        """Return whether the path is one of ours. The user's own files in `runs` or `jobs` are never touched."""
        return bool(_NAME.fullmatch(path.relative_to(self.root).as_posix()))

    def is_interim(self, blob: Path) -> bool:
        """Return whether the blob is left out of backups, like the rows of the ranks' tasks."""
        return bool(re.fullmatch(_INTERIM, blob.name))

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder for unfinished files, and remove it afterwards."""
        folder = self.own_scratch / secrets.token_hex(8)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, finished: Path, destination: Path) -> None:
        """Move a finished scratch file into the store. It is durable when this returns."""
        finished.chmod(0o600)
        _sync(finished)
        folders = [self.root / folder for folder in destination.relative_to(self.root).parents]
        for folder in reversed(folders):
            folder.mkdir(mode=0o700, exist_ok=True)
        finished.replace(destination)
        for folder in folders:
            _sync(folder)

    def open(self, blob: Path) -> BinaryIO:
        """Open a blob for sequential reading. Raise FileNotFoundError if it does not exist."""
        return blob.open("rb")

    def open_seekable(self, blob: Path) -> BinaryIO:
        """Open a large blob for a few reads at arbitrary offsets."""
        return blob.open("rb")

    def fetch(self, blob: Path, folder: Path) -> Path:
        """Return a local file with the blob's content, which lasts at least as long as the scratch `folder`."""
        blob.stat()
        return blob

    def size_of(self, blob: Path) -> int | None:
        """Return the blob's size in bytes, or None if it does not exist."""
        try:
            return blob.stat().st_size
        except FileNotFoundError:
            return None

    def listed(self, folder: Path) -> dict[Path, datetime]:
        """Return each blob under the folder, with the time when it was written."""
        found = {}
        for path in _files_in(folder):
            with contextlib.suppress(FileNotFoundError):
                found[path] = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
        return found

    def delete(self, blob: Path) -> None:
        blob.unlink(missing_ok=True)
        if blob.parent.parent == self.root / "runs":
            # Remove the run's folder if this was its last file.
            with contextlib.suppress(OSError):
                blob.parent.rmdir()

    def delete_run(self, run_id: str) -> None:
        shutil.rmtree(self.upload(run_id).parent, ignore_errors=True)


def _files_in(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
