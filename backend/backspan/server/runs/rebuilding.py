"""Has a run's stored events made again from its upload if they are damaged or gone."""

import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import select

from backspan.server.errors import GoneError, UnavailableError
from backspan.server.ingest.queue import forget_ranks
from backspan.server.runs.event_store import DamagedEventsError
from backspan.server.runs.files import has_files, parts_of
from backspan.server.runs.lookup import find_ready_run
from backspan.server.runs.report_store import TO_REBUILD
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services

_Opened = TypeVar("_Opened")
# Most runs are rebuilt within this time, and the request that found the damage then gets its answer.
_WAIT_S = 10


def with_rebuild(services: Services, run_id: str, open_events: Callable[[], _Opened]) -> _Opened:
    """Open a run's events. If they are damaged, wait a little for them to be rebuilt and try once more."""
    try:
        return open_events()
    except DamagedEventsError:
        ask_to_rebuild(services, run_id)
    _wait_for_rebuild(services, run_id)
    try:
        return open_events()
    except DamagedEventsError:
        ask_to_rebuild(services, run_id)
        raise being_rebuilt() from None


def ask_to_rebuild(services: Services, run_id: str) -> None:
    with services.database.read() as session:
        run, parts = find_ready_run(session, run_id), parts_of(session, run_id)
    if run.status == "processing":
        return
    if run.error or not has_files(services.blobs, run_id, parts):
        cause = run.error or "Its upload is no longer stored."
        raise GoneError(f"The run's events are damaged or gone, and so are its timeline and its replay. {cause}")
    with services.database.write() as session:
        session.execute(select(RunRecord.id).where(RunRecord.id == run_id).with_for_update())
        run = find_ready_run(session, run_id)
        if run.status == "ready" and run.analysis_version != TO_REBUILD:
            run.analysis_version = TO_REBUILD
            forget_ranks(session, run_id)
    services.run_uploaded.set()


def being_rebuilt() -> UnavailableError:
    message = "The run's stored events were damaged or missing. They are being rebuilt from the upload."
    return UnavailableError(message, retry_after_s=2)


def _wait_for_rebuild(services: Services, run_id: str) -> None:
    deadline = time.monotonic() + _WAIT_S
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with services.database.read() as session:
            if (run := session.get(RunRecord, run_id)) is None or run.analysis_version != TO_REBUILD:
                return
