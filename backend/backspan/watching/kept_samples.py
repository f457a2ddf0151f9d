"""Masks the samples of a watched script, uploads them, and keeps some as local run files."""

from __future__ import annotations

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from backspan.masking.run_files import mask_run_file
from backspan.model.watch import RankReport
from backspan.runfile.joining import join_ranks
from backspan.uploader.compression import compress
from backspan.uploader.destination import Destination
from backspan.uploader.launch_id import group_name
from backspan.uploader.sample_uploads import sample_labels
from backspan.uploader.spool import RUN_FILE
from backspan.uploader.upload_queue import queue_for

MOST_KEPT = 20


class KeptSamples:
    def __init__(
        self, scratch: Path, out: Path | None, destination: Destination | None, tags: list[str], *, keep_source: bool
    ) -> None:
        """With no `out`, the files are kept in `scratch`, for as long as a comparison may need them."""
        self.files: dict[tuple[str, int], Path] = {}
        self._scratch, self._out = scratch, out
        self._destination, self._tags, self._keep_source = destination, tags, keep_source
        self._parts: dict[tuple[str, int], dict[int, Path]] = defaultdict(dict)
        self._launches: list[str] = []

    def add(self, sample: Path, step: int, report: RankReport, local_ranks: int) -> None:
        rank, slot = report.status.rank, (report.key, step)
        part = sample.replace(sample.with_suffix(".masked"))
        try:
            mask_run_file(part, keep_source=self._keep_source, compress=False)
            compress(part, part)
        except BaseException:
            part.unlink(missing_ok=True)
            raise
        self._parts[slot][rank] = part
        if self._destination:
            self._upload(self._destination, part, step, report)
        if len(self._parts[slot]) >= local_ranks:
            self._keep(slot, report.world_size)
            self._drop_oldest(report)

    def finish(self) -> None:
        """Keep the captures that only some ranks took."""
        for slot in list(self._parts):
            self._keep(slot, None)

    def _upload(self, destination: Destination, part: Path, step: int, report: RankReport) -> None:
        params: dict[str, Any] = {"name": report.name, "tag": self._tags, "watch": report.key, **sample_labels(step)}
        params["filename"] = f"step{step}.backspan"
        if report.world_size != 1:
            params |= {"group": group_name(report.key, f"sample-{step}"), "rank": report.status.rank}
            params |= {"world_size": report.world_size} if report.world_size else {}
        upload_queue = queue_for(destination)
        draft = upload_queue.draft(RUN_FILE)
        draft.link_or_copy(part)
        upload_queue.enqueue(draft, params)

    def _keep(self, slot: tuple[str, int], world_size: int | None) -> None:
        (key, step), parts = slot, dict(sorted(self._parts.pop(slot).items()))
        self._launches += [key] * (key not in self._launches)
        launch = f"launch{self._launches.index(key) + 1}." if key != self._launches[0] else ""
        # Under srun, several tasks may be given one folder.
        ranks = "" if len(parts) == world_size or list(parts) == [0] else f".rank{min(parts)}"
        folder = self._out or self._scratch
        folder.mkdir(parents=True, exist_ok=True)
        self.files[slot] = file = folder / f"{launch}step{step}{ranks}.backspan"
        join_ranks(parts, file) if len(parts) > 1 else shutil.copyfile(parts[min(parts)], file)
        for part in parts.values():
            part.unlink()

    def _drop_oldest(self, report: RankReport) -> None:
        """The first capture, and those of the latest slowdown, stay."""
        compared = [(note.base_step, note.step) for note in report.status.captures if note.base_step is not None]
        spared = {(report.key, step) for step in (compared[-1] if compared else ())}
        if len(self.files) > MOST_KEPT:
            self.files.pop(next(slot for slot in list(self.files)[1:] if slot not in spared)).unlink(missing_ok=True)
