"""Drops old runs' traces and timelines, and keeps their timings."""

import logging
import threading
from datetime import timedelta

from sqlalchemy import select

from backspan.server.ingest.queue import forget_ranks
from backspan.server.runs.files import delete_files, parts_of
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import now

_log = logging.getLogger(__name__)


def prune(services: Services, days: float, stop: threading.Event | None = None) -> int:
    """Drop the files of runs older than `days`, except baselines and unread runs. Return how many were pruned."""
    is_old = RunRecord.received_at < now() - timedelta(days=days)
    due = select(RunRecord).where(
        is_old, ~RunRecord.is_pruned, ~RunRecord.is_baseline, RunRecord.status != "processing"
    )
    with services.database.read() as session:
        run_ids = session.scalars(due.with_only_columns(RunRecord.id)).all()
    count = 0
    for run_id in run_ids:
        if stop and stop.is_set():
            break
        # Delete the files before the commit, so that the next round finishes the work after a crash.
        with services.database.write(in_turn=False) as session:
            if run := session.scalar(due.where(RunRecord.id == run_id).with_for_update(of=RunRecord)):
                delete_files(services.blobs, run_id, parts_of(session, run_id))
                run.is_pruned, run.ingest_token = True, None
                forget_ranks(session, run_id)
                count += 1
                _log.info("Dropped the files of run %s", run_id, extra={"run_id": run_id})
    return count
