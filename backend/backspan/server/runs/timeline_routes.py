"""A run's timeline, as tiles."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from fastapi import HTTPException, Response
from fastapi import Path as InPath

from backspan.analysis.timeline import BUCKETS_PER_TILE, Layout, TileCutter, Timeline
from backspan.recording import NONE
from backspan.server.auth.access import needs, router_for
from backspan.server.blobs import Blobs
from backspan.server.runs.event_store import read_timeline
from backspan.server.runs.lookup import RankQuery, find_rank, find_ready_run
from backspan.server.runs.parse import events_name
from backspan.server.runs.report_store import ANALYSIS_VERSION
from backspan.server.services import Services, Shared

router = router_for("timeline")
_TEXT_COLUMNS = ("name", "op", "file", "module", "shape", "role")
# A page asks for several tiles at once, and the file should be read only for the first.
_loading = threading.Lock()


@dataclass
class Tile:
    """Parallel lists, with an entry for each row and bucket in which spans start.

    `count` and `busy_ns` cover all those spans; the rest describe the longest. `phase` indexes data, forward,
    backward, optimizer and other; `name`, `op`, `file`, `module`, `shape` and `role` index `texts`. -1 is unknown.
    """

    row: list[int]
    start_ns: list[int]
    end_ns: list[int]
    phase: list[int]
    name: list[int]
    op: list[int]
    file: list[int]
    line: list[int]
    module: list[int]
    shape: list[int]
    role: list[int]
    count: list[int]
    busy_ns: list[int]
    texts: list[str]


@functools.lru_cache(maxsize=4)
def _load(blobs: Blobs, blob: Path, edition: object) -> tuple[Timeline, TileCutter]:
    """`edition` changes whenever the run is read again."""
    with blobs.scratch() as folder:
        timeline = read_timeline(blobs.fetch(blob, folder))
    return timeline, TileCutter(timeline.spans)


def _timeline(services: Services, run_id: str, rank: int | None) -> tuple[Timeline, TileCutter, bool]:
    """Also says whether it is final: not if the run is to be analysed again, or a lower rank may yet come."""
    with services.database.read() as session:
        run = find_ready_run(session, run_id)
        blob = services.blobs.events(run.id, events_name(find_rank(session, run, rank)[1]))
    if run.is_pruned:
        raise HTTPException(
            410, "Retention has dropped the run's trace, so its timeline is gone. Its timings are kept."
        )
    is_final = run.analysis_version >= ANALYSIS_VERSION and not (run.parts and rank is None)
    try:
        with _loading:
            return (*_load(services.blobs, blob, (run.received_at, run.analysis_version)), is_final)
    except FileNotFoundError:
        raise HTTPException(410, "The run's events are no longer stored, so its timeline is gone.") from None


@router.get("/runs/{run_id}/timeline", openapi_extra=needs("read"))
def get_timeline(services: Shared, run_id: str, rank: RankQuery = None) -> Layout:
    return _timeline(services, run_id, rank)[0].layout


@router.get("/runs/{run_id}/timeline/{level}/{index}", response_model=Tile, openapi_extra=needs("read"))
def get_tile(
    services: Shared,
    run_id: str,
    level: Annotated[int, InPath(ge=0, le=50, description="A bucket is 2**level nanoseconds wide.")],
    index: Annotated[int, InPath(ge=0)],
    rank: RankQuery = None,
) -> Response:
    timeline, cutter, is_final = _timeline(services, run_id, rank)
    if (index * BUCKETS_PER_TILE) << level > timeline.layout.duration_ns:
        raise HTTPException(404, "The tile lies past the end of the recording.")
    buckets = cutter.cut(level, index)
    columns = vars(timeline.spans.select(buckets.span))
    used = np.setdiff1d(np.concatenate([columns[name] for name in _TEXT_COLUMNS]), [NONE])
    for name in _TEXT_COLUMNS:
        columns[name] = np.where(columns[name] == NONE, NONE, np.searchsorted(used, columns[name]))
    columns |= {"count": buckets.count, "busy_ns": buckets.busy_ns}
    tile = Tile(
        **{name: values.tolist() for name, values in columns.items()}, texts=[timeline.texts[at] for at in used]
    )
    headers = {"Cache-Control": "private, max-age=3600, immutable" if is_final else "no-store"}
    return Response(msgspec.json.encode(tile), media_type="application/json", headers=headers)
