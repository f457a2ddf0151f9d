"""The `on_trace_ready` handler for torch's own profiler."""

from __future__ import annotations

import functools
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import torch

from backspan.capture import environment
from backspan.capture.hooks.accelerator import accelerator_in_use
from backspan.capture.provenance import find_branch, git
from backspan.uploader.compression import compress
from backspan.uploader.destination import Destination
from backspan.uploader.notices import SAMPLE_LOST, harmless
from backspan.uploader.series import SeriesUploader
from backspan.uploader.spool import TRACE


def trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    use_gzip: bool = False,
    use_python_export: bool = False,
    *,
    server: str | None = None,
    token: str | None = None,
    project: str | None = None,
    name: str | None = None,
    tags: Iterable[str] | None = None,
    spool: str | os.PathLike[str] | None = None,
    group: str | Literal[False] | None = None,
) -> Callable[[torch.profiler.profile], None]:
    """Upload each trace in the background: `torch.profiler.profile(on_trace_ready=backspan.trace_handler())`.

    The first four arguments are those of `tensorboard_trace_handler`. If `dir_name` is given, the traces are also
    kept there under the same file names. `server`, `token`, `project`, `spool` and `group` default to the variables
    BACKSPAN_SERVER and so on, and `name` to the script's. Errors are logged, never raised.
    """
    with harmless("No trace will be uploaded."):
        series = SeriesUploader(Destination.of(server, token, project, spool), name, tags, group)
        return _Handler(series, Path(dir_name) if dir_name else None, worker_name, use_gzip, use_python_export)
    return lambda profiler: None


class _Handler:
    def __init__(
        self, series: SeriesUploader, folder: Path | None, worker: str | None, use_gzip: bool, use_python_export: bool
    ) -> None:
        self._series = series
        self._folder = folder
        self._worker = worker
        self._use_gzip = use_gzip
        # Older versions of torch lack the argument.
        self._export_options = {"use_python_export": True} if use_python_export else {}
        self._git_labels = _git_labels()

    def __call__(self, profiler: torch.profiler.profile) -> None:
        with harmless(SAMPLE_LOST):
            self._handle(profiler)

    def _handle(self, profiler: Any) -> None:
        sample_key = self._series.sample_key(f"trace-{profiler.step_num}")
        filename = f"{self._worker or f'{socket.gethostname()}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        kept = None
        if self._folder:
            with harmless(f"A trace could not be written to {self._folder}."):
                self._folder.mkdir(parents=True, exist_ok=True)
                kept = self._export(profiler, self._folder.absolute() / filename)
        draft = self._series.upload_queue.draft(TRACE)
        try:
            if kept:
                draft.link_or_copy(kept)
            else:
                self._export(profiler, draft.file)
        except BaseException:
            draft.discard()
            raise
        labels = {
            "filename": f"{filename}.gz",
            "notes": f"The profiler's cycle that ended at step {profiler.step_num}." if profiler.step_num else None,
            # A trace names its accelerator, but not its processor.
            "hardware": None if accelerator_in_use() else environment.hardware(),
        }
        self._series.enqueue(draft, sample_key, labels | self._git_labels)
        if kept and self._use_gzip:
            self._series.upload_queue.run_in_background(
                functools.partial(compress, kept, kept.with_name(f"{kept.name}.gz"))
            )

    def _export(self, profiler: Any, path: Path) -> Path:
        # Check first that the path is writable: Kineto only logs a failure to write, and can export a trace only once.
        path.touch()
        path.unlink()
        profiler.export_chrome_trace(str(path), **self._export_options)
        if not _is_complete(path):
            path.unlink(missing_ok=True)
            raise OSError(f"torch could not write all of {path}. Is the disk full?")
        return path


def _is_complete(trace: Path) -> bool:
    if not trace.exists():
        return False
    with trace.open("rb") as file:
        file.seek(max(trace.stat().st_size - 64, 0))
        return file.read().rstrip().endswith(b"}")


@functools.cache
def _git_labels() -> dict[str, str | None]:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    home = Path(script).parent if script else Path()
    commit = git(home, "rev-parse", "--verify", "HEAD")
    return {"git_commit": commit, "git_branch": find_branch(home) if commit else None}
