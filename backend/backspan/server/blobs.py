"""The files in the data folder. A file is written, synced and renamed before a row refers to it."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

KINDS = ("runs", "parts", "jobs")


class Blobs:
    """A blob is named by its path in the data folder, also where a subclass keeps it elsewhere."""

    def __init__(self, root: Path) -> None:
        self.root = root
        shared = root / "scratch"
        shared.mkdir(exist_ok=True)
        self._scratch = shared / secrets.token_hex(8)
        # Several processes may share the folder. Each holds a lock on its own scratch for as long as it lives.
        self._lock = filelock.FileLock(self._scratch / "lock", thread_local=False)
        with filelock.FileLock(root / "scratch.lock"):
            for folder in shared.iterdir():
                with contextlib.suppress(OSError), filelock.FileLock(folder / "lock", blocking=False):
                    shutil.rmtree(folder, ignore_errors=True)
            self._scratch.mkdir()
            self._lock.acquire()

    def close(self) -> None:
        self._lock.release()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def upload(self, run_id: str) -> Path:
        return self.root / "runs" / run_id / "upload"

    def events(self, run_id: str, name: str = "events.parquet") -> Path:
        return self.root / "runs" / run_id / name

    def part(self, blob_id: str) -> Path:
        return self.root / "parts" / blob_id

    def job_code(self, job_id: str) -> Path:
        return self.root / "jobs" / f"{job_id}.zip"

    def job_edits(self, job_id: str) -> Path:
        return self.root / "jobs" / f"{job_id}.edits.json"

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for files that are not finished. What is left in it is removed."""
        folder = self._scratch / secrets.token_hex(8)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, finished: Path, destination: Path) -> None:
        _sync(finished)
        destination.parent.mkdir(parents=True, exist_ok=True)
        finished.replace(destination)
        for folder in destination.relative_to(self.root).parents:
            _sync(self.root / folder)

    def open(self, blob: Path) -> BinaryIO:
        """To be read from front to back. Raises FileNotFoundError if there is no such blob."""
        return blob.open("rb")

    def open_seekable(self, blob: Path) -> BinaryIO:
        """For a few reads here and there in a large blob."""
        return blob.open("rb")

    def fetch(self, blob: Path, folder: Path) -> Path:
        """A local file with the blob's content, which lasts as long as the scratch `folder`."""
        blob.stat()
        return blob

    def listed(self, folder: Path) -> Iterator[Path]:
        return (path for path in sorted(folder.rglob("*")) if path.is_file())

    def delete(self, blob: Path) -> None:
        blob.unlink(missing_ok=True)

    def delete_run(self, run_id: str) -> None:
        shutil.rmtree(self.upload(run_id).parent, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
