"""Labels a program's samples, so that the server joins each sample's ranks into a run, and the runs into a series."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal

from backspan.uploader import launch_id
from backspan.uploader.destination import Destination
from backspan.uploader.launch_id import group_name, one_line
from backspan.uploader.notices import SAMPLE_LOST, harmless
from backspan.uploader.ranks import current_rank
from backspan.uploader.spool import Draft
from backspan.uploader.upload_queue import UploadQueue, queue_for

# All handlers share these counts, because a program may make a new profiler each epoch, whose steps count from 0 again.
_key_counts: Counter[tuple[str, str]] = Counter()


class SeriesUploader:
    def __init__(
        self,
        destination: Destination,
        name: str | None,
        tags: Iterable[str] | None,
        group: str | Literal[False] | None,
    ) -> None:
        self.name = one_line(name or "") or _program_name()
        self._destination = destination
        self._tags = [one_line(tag) for tag in ([tags] if isinstance(tags, str) else tags or ())]
        self._joins_ranks = group is not False
        self._group = group or os.environ.get("BACKSPAN_GROUP")
        # A DataLoader's spawned worker imports the script again, and must not be mistaken for a restart of its rank.
        if multiprocessing.current_process().name == "MainProcess":
            with harmless("Uploads could not be set up."):
                queue_for(destination)
                if self._joins_ranks and not self._group:
                    launch_id.prefetch()

    @property
    def upload_queue(self) -> UploadQueue:
        return queue_for(self._destination)

    def sample_key(self, moment: str) -> str:
        """Return a key that is the same for this sample on all ranks.

        Call it for every sample that is due, even one that this rank fails to take, or the ranks' counts will differ.
        """
        _key_counts[self.name, moment] += 1
        count = _key_counts[self.name, moment]
        return moment if count == 1 else f"{moment}.{count}"

    def enqueue(
        self,
        draft: Draft,
        sample_key: str,
        labels: Mapping[str, str | None],
        watch_key: Callable[[], str | None] = lambda: None,
    ) -> None:
        """Label the sample and queue it for upload. In a distributed job that happens once the launch's id is known."""
        upload_queue, rank_info = self.upload_queue, current_rank() if self._joins_ranks else None
        params: dict[str, Any] = {"name": self.name, "tag": self._tags}
        params |= {key: one_line(value) for key, value in labels.items() if value}

        def publish(launch: Future[str | None]) -> None:
            with harmless(SAMPLE_LOST):
                try:
                    if rank_info and (name := launch.result()):
                        params.update(group=group_name(name, self.name, sample_key), rank=rank_info.rank)
                        params.update({"world_size": rank_info.world_size} if rank_info.world_size else {})
                    params.update({"watch": key} if (key := watch_key()) else {})
                    upload_queue.enqueue(draft, params)
                finally:
                    draft.discard()

        if rank_info is None:
            publish(launch_id.resolved(None))
        else:
            launch = launch_id.from_user_name(self._group) if self._group else launch_id.lookup(rank_info)
            launch.add_done_callback(publish)


def _program_name() -> str:
    script = Path(sys.argv[0] if sys.argv and not sys.argv[0].startswith("-") else "")
    return one_line(script.parent.name if script.stem == "__main__" else script.stem) or "training"
