"""The files in the data folder. A file is written, synced and renamed before a row refers to it."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


class Blobs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._scratch = root / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()

    def upload(self, run_id: str) -> Path:
        return self._root / "runs" / run_id / "upload"

    def events(self, run_id: str, name: str = "events.parquet") -> Path:
        return self._root / "runs" / run_id / name

    def job_code(self, job_id: str) -> Path:
        return self._root / "jobs" / f"{job_id}.zip"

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
        for folder in destination.relative_to(self._root).parents:
            _sync(self._root / folder)

    def delete_run(self, run_id: str) -> None:
        shutil.rmtree(self.upload(run_id).parent, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
