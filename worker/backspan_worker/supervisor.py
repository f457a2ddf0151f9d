"""Takes one job from its claim to its result."""

import logging
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from backspan.errors import InputError
from backspan.remote.worker_client import WorkerClient
from backspan_worker.attempt import Attempt
from backspan_worker.execution import AttemptOver, Execution
from backspan_worker.host import WorkerHost
from backspan_worker.lease import Lease
from backspan_worker.retrying import is_transient, retry

_log = logging.getLogger(__name__)


def run_job(client: WorkerClient, job_id: str, stop: threading.Event, host: WorkerHost) -> None:
    """Run the job if it can still be claimed. If `stop` is set meanwhile, hand it back for another attempt."""
    claim = client.claim(job_id, host.id)
    if claim is None:
        return
    _log.info("Job %s starts", job_id, extra={"job_id": job_id})
    with Lease(client, claim.attempt, claim.lease_s) as lease:
        try:
            with tempfile.TemporaryDirectory(prefix="backspan-job-", ignore_cleanup_errors=True) as scratch:
                execution = Execution(Path(scratch).resolve(), lease, stop, claim.timeout_s, host.environment())
                result = Attempt(client, claim, host, execution).carry_out()
        except Exception as error:
            result = _ending(job_id, error).result
    _log.info("Job %s: %s", job_id, result.status, extra={"job_id": job_id})
    if not lease.lost:
        retry(partial(client.finish, claim.attempt, result), time.sleep, claim.lease_s)


def _ending(job_id: str, error: Exception) -> AttemptOver:
    """Decide how an error ends the attempt. An unexpected one is also logged with its traceback."""
    if isinstance(error, AttemptOver):
        return error
    if isinstance(error, InputError):
        return AttemptOver("lost" if is_transient(error) else "failed", str(error))
    _log.error("Job %s could not be run", job_id, exc_info=error, extra={"job_id": job_id})
    cause = error if isinstance(error, OSError) else f"{type(error).__name__}: {error}. See the worker's log."
    return AttemptOver("failed", f"The worker could not run the job: {cause}")
