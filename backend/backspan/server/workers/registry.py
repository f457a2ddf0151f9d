"""Registers workers, and lists them with their jobs."""

from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import delete, update
from sqlalchemy.orm import Session

from backspan.remote.worker_protocol import Registration, WorkerFacts
from backspan.server.auth.rights import Caller
from backspan.server.errors import ConflictError
from backspan.server.jobs.placement import WorkerLoad, worker_loads
from backspan.server.services import Services
from backspan.server.storage.database import now
from backspan.server.workers import schemas
from backspan.server.workers.absence import why_offline
from backspan.server.workers.beacon import beacon_name
from backspan.server.workers.tables import WorkerRecord
from backspan.version import __version__

_FORGOTTEN_AFTER = timedelta(days=7)


def register(services: Services, worker_id: str, facts: WorkerFacts, token_id: str | None = None) -> Registration:
    """Record the worker as online for one lease, and remove any offline worker with its name and pool.

    A worker of another version is refused. It is still recorded, so that its pool's jobs can say why they wait.
    """
    lease_s, mismatch = services.settings.lease_s, version_mismatch(facts.versions)
    if not (facts.is_local or services.settings.broker_url):
        facts.problem = "The server has no BACKSPAN_BROKER_URL, so it cannot send any."
    uses_broker = bool(services.settings.broker_url) and not facts.is_local
    cut_off = services.broker_state.servers_problem if uses_broker else None
    facts.problem = mismatch or facts.problem or cut_off
    with services.database.write() as session:
        is_new = session.get(WorkerRecord, worker_id) is None
        # This runs on every renewal, since a killed worker still counts as online when its successor starts.
        is_namesake = (WorkerRecord.name == facts.name) & (WorkerRecord.pool == facts.pool)
        is_replaced = is_namesake & (WorkerRecord.online_until < now())
        is_forgotten = WorkerRecord.seen_at < now() - _FORGOTTEN_AFTER
        session.execute(delete(WorkerRecord).where(is_replaced | is_forgotten, WorkerRecord.id != worker_id))
        until = now() + timedelta(seconds=lease_s)
        presence = {"seen_at": now(), "online_until": until, "has_signed_off": False, "token_id": token_id}
        session.merge(WorkerRecord(id=worker_id, **presence, **facts.model_dump()))
    if mismatch:
        raise ConflictError(mismatch)
    if is_new:
        services.jobs_changed.set()
    beacon = beacon_name(services) if uses_broker and not cut_off else None
    return Registration(lease_s=lease_s, version=__version__, beacon=beacon)


def version_mismatch(versions: Mapping[str, str]) -> str | None:
    """Return why a worker with these versions cannot work for this server, or None if it can."""
    version = versions.get("backspan", "of an unknown version")
    if version == __version__:
        return None
    return f"It runs Backspan {version}, and the server {__version__}. Install the server's version there."


def sign_off(services: Services, worker_id: str) -> None:
    with services.database.write() as session:
        change = update(WorkerRecord).where(WorkerRecord.id == worker_id)
        session.execute(change.values(online_until=now(), has_signed_off=True))


def list_workers(services: Services, caller: Caller) -> list[schemas.Worker]:
    with services.database.read() as session:
        return [_described(session, load, caller) for load in worker_loads(session)]


def _described(session: Session, load: WorkerLoad, caller: Caller) -> schemas.Worker:
    running, state = [], load.state
    for attempt in load.attempts:
        job = attempt.job
        named = {"id": job.id, "name": job.name} if caller.may("read", job.project.name) else {}
        running.append(schemas.RunningJob(devices=attempt.devices or [], started_at=job.started_at, **named))
    plain = {name: getattr(load.worker, name) for name in ("id", "seen_at", *WorkerFacts.model_fields)}
    return schemas.Worker(
        **plain,
        state=state,
        jobs=running,
        why_offline=why_offline(session, load.worker) if state == "offline" else None,
        token_id=load.worker.token_id if caller.may("administer") else None,
    )
