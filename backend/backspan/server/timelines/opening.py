"""Opens the timeline that a request names, and has it rebuilt from the upload if its events are damaged or gone."""

import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Query
from sqlalchemy import select

from backspan.server.errors import GoneError, NotFoundError, UnavailableError
from backspan.server.runs.event_store import DamagedEventsError, StoredBlocks, events_file
from backspan.server.runs.lookup import find_rank, find_ready_run
from backspan.server.runs.rebuilding import ask_to_rebuild, being_rebuilt, with_rebuild
from backspan.server.runs.report_store import ANALYSIS_VERSION, TO_REBUILD, rank_numbers
from backspan.server.runs.tables import RankRecord
from backspan.server.services import Services
from backspan.server.storage.blobs import Blobs
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import RankQuery

# A page asks for several tiles at once, and the file should be opened only for the first.
_opening = threading.Lock()


@dataclass
class OpenTimeline:
    blocks: StoredBlocks
    title: str
    ranks: list[int]
    # Whether browsers may cache its tiles. They may not if the run is to be analysed again, or if a lower rank may yet
    # arrive and become the default.
    is_final: bool


@functools.lru_cache(maxsize=16)
def _blocks(blobs: Blobs, blob: Path, edition: object) -> StoredBlocks:
    """Open a stored timeline, with a cache. `edition` is a cache key that changes whenever the run is read again."""
    return StoredBlocks(blobs.open_seekable(blob))


def _open(services: Services, run_id: str, rank: int | None, traced: bool) -> OpenTimeline:
    with services.database.read() as session:
        run = find_ready_run(session, run_id)
        number, ranks = find_rank(session, run, rank), rank_numbers(session, run)
        events = session.scalar(select(RankRecord.events).filter_by(run_id=run_id, rank=number))
    if run.is_pruned:
        raise GoneError("Retention has dropped the run's trace, so its timeline is gone. Its timings are kept.")
    if run.analysis_version == TO_REBUILD:
        raise being_rebuilt()
    if events is None:
        if run.status == "processing":
            raise UnavailableError("The timeline is still being built.", retry_after_s=2)
        raise GoneError(run.error or "The timeline could not be built.")

    def stored(traced: bool) -> StoredBlocks:
        blob = services.blobs.of_run(run.id, events_file(events, traced=traced))
        try:
            with _opening:
                return _blocks(services.blobs, blob, (run.edition, run.analysis_version))
        except FileNotFoundError as error:
            raise DamagedEventsError from error

    if traced and not stored(False).layout.has_traced:
        raise NotFoundError("The run has no second timeline of traced steps.")
    title = f"{run.name}, rank {number}" if len(ranks) > 1 else run.name or "unnamed"
    is_final = run.analysis_version >= ANALYSIS_VERSION and not (run.parts and rank is None)
    return OpenTimeline(stored(traced), title, ranks, is_final)


def _opened(
    services: ServicesDep,
    run_id: str,
    rank: RankQuery = None,
    traced: Annotated[bool, Query(description="The steps that were traced for lines and memory.")] = False,
) -> Iterator[OpenTimeline]:
    def open_afresh() -> OpenTimeline:
        try:
            return _open(services, run_id, rank, traced)
        except DamagedEventsError:
            _blocks.cache_clear()
            raise

    timeline = with_rebuild(services, run_id, open_afresh)
    try:
        yield timeline
    except DamagedEventsError:
        _blocks.cache_clear()
        ask_to_rebuild(services, run_id)
        raise being_rebuilt() from None


TimelineDep = Annotated[OpenTimeline, Depends(_opened)]
