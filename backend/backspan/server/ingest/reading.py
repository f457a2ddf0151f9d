"""Does one task of ingest. The state is in the database, so the work resumes after a restart."""

import logging
import shutil
import threading
from collections.abc import Callable
from typing import TypeVar

from backspan.daemon.chores import first_line
from backspan.server.ingest import messages, publishing, rank_task, run_task
from backspan.server.ingest.attempt import Attempt, StoppedError
from backspan.server.ingest.lease import MAX_ATTEMPTS, LeaseLostError, RankLease, RunLease
from backspan.server.ingest.queue import Task
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import is_outage

_log = logging.getLogger(__name__)
_Lease = TypeVar("_Lease", RunLease, RankLease)
# If the disk fills up although it has this much free space, the upload is at fault.
_AMPLE_BYTES = 1 << 30
_GIVEN_UP = (
    f"The server began to read the file {MAX_ATTEMPTS} times and never finished, so it gave up. "
    "The file may need more memory or disk space than the server has."
)


def do_task(services: Services, task: Task, stop: threading.Event, holder: str = "") -> None:
    """Do the task, unless it is not due or another process is doing it.

    A storage outage never fails a task: it is tried again later.
    """
    if task.rank is None:
        _attempt(RunLease(services, task), holder, stop, run_task.advance, publishing.fail)
    else:
        _attempt(RankLease(services, task), holder, stop, rank_task.read_rank, rank_task.fail)


def _attempt(
    lease: _Lease,
    holder: str,
    stop: threading.Event,
    work: Callable[[Attempt[_Lease]], None],
    fail: Callable[[_Lease, str], None],
) -> None:
    services, run_id = lease.services, lease.task.run_id
    if not lease.take(holder):
        return
    if lease.attempt > MAX_ATTEMPTS:
        fail(lease, _GIVEN_UP)
        return
    try:
        with services.blobs.scratch() as folder, (attempt := Attempt(lease, folder, stop)).renewing():
            work(attempt)
    except (StoppedError, LeaseLostError):
        lease.give_up(retry_s=0)
        _drop_files_if_gone(services, run_id)
    except Exception as error:
        if isinstance(error, OSError) or is_outage(error):
            cause = error.strerror if isinstance(error, OSError) else "the database is not available"
            _log.warning("Run %s will be read again: %s", run_id, first_line(error), extra={"run_id": run_id})
            counts = messages.is_disk_full(error) and shutil.disk_usage(services.blobs.root).free > _AMPLE_BYTES
            message = f"The server could not store the run, and will try again: {cause}."
            lease.give_up(services.settings.lease_s, message, counts_as_attempt=counts)
            return
        _log.exception("Run %s could not be stored", run_id, extra={"run_id": run_id})
        fail(lease, f"The server could not store the run ({type(error).__name__}). See its log.")


def _drop_files_if_gone(services: Services, run_id: str) -> None:
    """Delete what was stored after the run had been deleted or pruned."""
    with services.database.read() as session:
        run = session.get(RunRecord, run_id)
    if run is None or run.is_pruned:
        services.blobs.delete_run(run_id)
