"""Masks a program's own samples, queues them for upload, and keeps local copies."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Callable
from pathlib import Path

from backspan.masking.run_files import mask_run_file
from backspan.uploader.compression import compress
from backspan.uploader.notices import harmless
from backspan.uploader.ranks import current_rank
from backspan.uploader.series import SeriesUploader
from backspan.uploader.spool import RUN_FILE, Draft


class SampleUploads:
    """The `SampleStore` of `backspan.profile`."""

    def __init__(self, series: SeriesUploader, out: Path | None, *, is_periodic: bool, keep_source: bool) -> None:
        """With `out`, also keep each sample in a file that is named after it."""
        self.latest_file: Path | None = None
        # Returns the key of the watch that the samples belong to.
        self.watch_key: Callable[[], str | None] = lambda: None
        self._series, self._out = series, out
        self._is_periodic, self._keep_source = is_periodic, keep_source
        self._announced = self._sample_key = ""
        # None if the run file is written beside `out`, and not straight into the spool.
        self._draft: Draft | None = None

    def announce(self, step: int) -> None:
        self._announced = self._series.sample_key(f"sample-{step}")

    def open(self) -> Path:
        self._sample_key = self._announced
        if self._out:
            return self._out.with_name(f".backspan-{secrets.token_hex(6)}")
        self._draft = self._series.upload_queue.draft(RUN_FILE)
        return self._draft.file

    def discard(self) -> None:
        if self._draft:
            self._draft.discard()

    def keep(self, file: Path, step: int) -> None:
        try:
            mask_run_file(file, keep_source=self._keep_source, compress=False)
        except BaseException:
            self._draft.discard() if self._draft else file.unlink()
            raise
        name = self.file_name(step)
        labels = {"filename": name} | (sample_labels(step) if self._is_periodic else {})
        if self._draft:
            self._series.enqueue(self._draft, self._sample_key, labels, self.watch_key)
            return
        with harmless("A sample will not be uploaded."):
            draft = self._series.upload_queue.draft(RUN_FILE)
            draft.link_or_copy(file)
            self._series.enqueue(draft, self._sample_key, labels, self.watch_key)
        self.latest_file = file.replace(file.with_name(name))
        self._series.upload_queue.run_in_background(functools.partial(compress, self.latest_file, self.latest_file))

    def file_name(self, step: int) -> str:
        out, rank_info = self._out or Path("sample.backspan"), current_rank()
        when = f".step{step}" if self._is_periodic else ""
        return f"{out.stem}{when}{f'.rank{rank_info.rank}' if rank_info else ''}{out.suffix}"


def sample_labels(step: int) -> dict[str, str]:
    return {"notes": f"The sample from step {step}.", "watch_step": str(step)}
