"""Deletes a run in short transactions that need little space, so that it also works on a full disk."""

import contextlib

from sqlalchemy import delete, select, tuple_, update

from backspan.server.ingest.queue import forget_ranks
from backspan.server.jobs.tables import JobRecord
from backspan.server.runs.files import delete_files, parts_of
from backspan.server.runs.lookup import find_run
from backspan.server.runs.tables import RunRecord, SourceFileRecord, StepRecord, TimingRecord
from backspan.server.services import Services
from backspan.server.storage.database import mark_erasing

_ROWS_AT_ONCE: dict[type[TimingRecord | StepRecord | SourceFileRecord], int] = {
    TimingRecord: 2000,
    StepRecord: 10_000,
    SourceFileRecord: 20,
}


def delete_run(services: Services, run_id: str) -> None:
    database, is_full = services.database, services.reserve.is_disk_full()
    with services.reserve.released():
        with database.write() as session:
            session.execute(select(RunRecord.id).where(RunRecord.id == run_id).with_for_update())
            run, parts = find_run(session, run_id), parts_of(session, run_id)
            # From here on nothing reads it, joins it or counts it in a series.
            run.status, run.error = "failed", "Its deletion was begun and is not finished. Delete it again."
            run.upload_key = run.ingest_token = run.step_us = run.unprofiled_step_us = None
            run.is_baseline = False
            forget_ranks(session, run_id)
        # Any file that cannot be deleted now is removed later as an orphan.
        with contextlib.suppress(OSError):
            delete_files(services.blobs, run_id, parts)
        for table, count in _ROWS_AT_ONCE.items():
            key, deleted = table.__table__.primary_key, count
            some = select(*key).where(table.run_id == run_id).limit(count)
            while deleted == count:
                with database.write(in_turn=False) as session:
                    deleted = session.connection().execute(delete(table).where(tuple_(*key).in_(some))).rowcount
                    if is_full:
                        # This empties SQLite's write-ahead log after each batch, so that it does not grow.
                        mark_erasing(session)
        with database.write() as session:
            session.execute(delete(RunRecord).where(RunRecord.id == run_id))
            session.execute(update(JobRecord).where(JobRecord.base_run_id == run_id).values(base_run_id=None))
            mark_erasing(session)
        # A task may have stored a file before it noticed the deletion.
        with contextlib.suppress(OSError):
            services.blobs.delete_run(run_id)
