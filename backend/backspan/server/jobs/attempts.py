"""A worker's attempts at a job. The database owns the state, and a lease bounds how long a silent worker holds it."""

import secrets
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from backspan.remote.worker_protocol import Claim, Heartbeat, Result
from backspan.server.errors import ConflictError, GoneError
from backspan.server.jobs import lifecycle
from backspan.server.jobs.placement import WorkerLoad, worker_loads
from backspan.server.jobs.secrets import mask_output, masked_bisection
from backspan.server.jobs.tables import AttemptRecord, JobRecord, LogChunkRecord
from backspan.server.services import Services
from backspan.server.settings import Settings
from backspan.server.storage.database import now
from backspan.server.workers.registry import version_mismatch


def claim(services: Services, job_id: str, worker_id: str) -> Claim:
    """Start an attempt on a registered worker. One conditional update lets exactly one worker get the job."""
    with services.database.write() as session:
        load = _find_worker(session, worker_id)
        worker = load.worker.name
        take = update(JobRecord).where(JobRecord.id == job_id, JobRecord.status == "queued").returning(JobRecord.id)
        take = take.values(status="running", started_at=now(), attempts=JobRecord.attempts + 1, worker=worker)
        if session.scalar(take) is None:
            raise ConflictError("The job is not waiting for a worker.")
        job = lifecycle.find_job(session, job_id)
        devices = _devices_for(load, job)
        attempt = AttemptRecord(
            token=secrets.token_hex(16), job=job, worker=worker, worker_id=worker_id, devices=devices
        )
        attempt.lease_until = _lease_end(services.settings)
        session.add(attempt)
    own = {"attempt": attempt.token, "lease_s": services.settings.lease_s, "devices": devices}
    return Claim.model_validate({name: getattr(job, name) for name in Claim.model_fields.keys() - own} | own)


def _find_worker(session: Session, worker_id: str) -> WorkerLoad:
    loads = worker_loads(session, worker_id)
    if not loads:
        raise ConflictError("The worker has not registered.")
    if mismatch := version_mismatch(loads[0].worker.versions):
        raise ConflictError(f"The worker cannot take jobs. {mismatch}")
    return loads[0]


def _devices_for(load: WorkerLoad, job: JobRecord) -> list[int]:
    is_fit = load.worker.pool == job.pool and load.has_language(job)
    if not is_fit or (devices := load.devices_for(job)) is None:
        raise ConflictError("The worker has no room for the job, is not of its pool, or lacks Julia.")
    return devices


def find_live_attempt(session: Session, token: str) -> AttemptRecord:
    attempt = session.get(AttemptRecord, token)
    if attempt is None or attempt.lease_until is None:
        raise ConflictError("The attempt is over: its lease ran out, or it has already reported.")
    return attempt


def job_of(services: Services, token: str) -> JobRecord:
    """Return the job of a live attempt."""
    with services.database.read() as session:
        return find_live_attempt(session, token).job


def read_code(services: Services, token: str, is_base: bool) -> bytes:
    code_id = lifecycle.code_id(job_of(services, token).id, is_base=is_base)
    try:
        with services.blobs.open(services.blobs.job_code(code_id)) as code:
            return code.read()
    except FileNotFoundError:
        raise GoneError("The server does not have the job's code.") from None


def beat(session: Session, settings: Settings, attempt: AttemptRecord, heartbeat: Heartbeat) -> None:
    """Renew the attempt's lease, note the job's progress, and append the heartbeat's new text to its log."""
    attempt.lease_until = _lease_end(settings)
    attempt.job.progress = heartbeat.progress.model_dump() if heartbeat.progress else None
    if heartbeat.bisection and attempt.job.bisect:
        attempt.job.bisection = masked_bisection(attempt.job, heartbeat.bisection)
    # A heartbeat whose reply was lost is sent again, and its text must not appear twice.
    if text := heartbeat.log[max(attempt.log_length - heartbeat.log_offset, 0) :]:
        session.add(LogChunkRecord(job_id=attempt.job_id, text=mask_output(attempt.job, text)))
        attempt.log_length = heartbeat.log_offset + len(heartbeat.log)


def finish(session: Session, settings: Settings, attempt: AttemptRecord, result: Result) -> None:
    """End the attempt. The job is queued again if its worker was lost or stopped, but not if its script failed."""
    job = attempt.job
    attempt.lease_until, job.progress = None, None
    if result.status != "lost" and result.status != "returned":
        job.traceback, job.out_of_memory = result.traceback, result.out_of_memory
        if decision := result.decision:
            job.decision = decision.model_dump() | {"message": mask_output(job, decision.message)}
        lifecycle.end(job, result.status, result.error)
    elif job.cancel_requested:
        lifecycle.end(job, "cancelled")
    elif result.status == "lost" and job.attempts >= settings.max_attempts:
        lifecycle.end(job, "failed", f"{result.error} That was the last of {job.attempts} attempts.")
    else:
        job.status, job.started_at = "queued", None
        session.add(
            LogChunkRecord(job_id=job.id, text=mask_output(job, f"\n[{result.error} The job will start again.]\n"))
        )


def expire_leases(services: Services) -> None:
    expired = select(AttemptRecord).where(AttemptRecord.lease_until < now())
    with services.database.read() as session:
        if session.scalar(expired.limit(1)) is None:
            return
    with services.database.write() as session:
        for attempt in session.scalars(expired).all():
            finish(session, services.settings, attempt, Result(status="lost", error="The worker stopped answering."))
    services.jobs_changed.set()


def _lease_end(settings: Settings) -> datetime:
    return now() + timedelta(seconds=settings.lease_s)
