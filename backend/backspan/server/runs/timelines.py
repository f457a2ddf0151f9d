"""Opens the timeline that a request names."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Query

from backspan.server.blobs import Blobs
from backspan.server.runs.event_store import StoredBlocks
from backspan.server.runs.lookup import RankQuery, find_rank, find_ready_run
from backspan.server.runs.parse import events_name
from backspan.server.runs.report_store import ANALYSIS_VERSION, rank_numbers
from backspan.server.services import Shared

# A page asks for several tiles at once, and the file should be opened only for the first.
_opening = threading.Lock()


@dataclass
class OpenTimeline:
    blocks: StoredBlocks
    title: str
    ranks: list[int]
    # Not if the run is to be analysed again, or a lower rank may yet take this one's place.
    is_final: bool


@functools.lru_cache(maxsize=16)
def _blocks(blobs: Blobs, blob: Path, edition: object) -> StoredBlocks:
    """`edition` changes whenever the run is read again."""
    return StoredBlocks(blobs.open_seekable(blob))


def _open(
    services: Shared,
    run_id: str,
    rank: RankQuery = None,
    traced: Annotated[bool, Query(description="The steps that were traced for lines and memory.")] = False,
) -> OpenTimeline:
    with services.database.read() as session:
        run = find_ready_run(session, run_id)
        (number, position), ranks = find_rank(session, run, rank), rank_numbers(session, run)
    if run.is_pruned:
        raise HTTPException(
            410, "Retention has dropped the run's trace, so its timeline is gone. Its timings are kept."
        )
    blob = services.blobs.events(run.id, events_name(position, traced))
    try:
        with _opening:
            blocks = _blocks(services.blobs, blob, (run.received_at, run.analysis_version))
    except FileNotFoundError:
        if traced:
            raise HTTPException(404, "The run has no second timeline of traced steps.") from None
        raise HTTPException(410, "The run's events are no longer stored, so its timeline is gone.") from None
    title = f"{run.name}, rank {number}" if len(ranks) > 1 else run.name or "unnamed"
    is_final = run.analysis_version >= ANALYSIS_VERSION and not (run.parts and rank is None)
    return OpenTimeline(blocks, title, ranks, is_final)


Opened = Annotated[OpenTimeline, Depends(_open)]
