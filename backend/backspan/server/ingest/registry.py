"""Registers ingest services, and lists them with what they are reading."""

import socket
from datetime import datetime, timedelta

from pydantic import BaseModel, Field
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from backspan.server.auth.rights import Caller
from backspan.server.ingest.tables import IngestServiceRecord, RankReadRecord
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import now
from backspan.server.workers.registry import version_mismatch
from backspan.server.workers.schemas import WorkerState
from backspan.version import __version__

_FORGOTTEN_AFTER = timedelta(days=1)


class IngestTask(BaseModel):
    run_id: str | None = Field(default=None, description="Null for a run of a project that the caller cannot read.")
    name: str | None = None
    rank: int | None = None


class IngestService(BaseModel):
    id: str
    host: str
    is_local: bool = Field(description="The server reads uploads itself.")
    state: WorkerState
    problem: str | None = Field(description="Why it cannot read uploads.")
    seen_at: datetime
    tasks: list[IngestTask]


def register(services: Services, service_id: str, problem: str | None) -> None:
    """Record the service as online for one lease, and remove any offline service of its host."""
    record, host = IngestServiceRecord, socket.gethostname()
    is_gone = ((record.host == host) & (record.online_until < now())) | (record.seen_at < now() - _FORGOTTEN_AFTER)
    until = now() + timedelta(seconds=services.settings.lease_s)
    with services.database.write() as session:
        session.execute(delete(record).where(is_gone, record.id != service_id))
        session.merge(
            record(id=service_id, host=host, version=__version__, problem=problem, seen_at=now(), online_until=until)
        )


def sign_off(services: Services, service_id: str) -> None:
    with services.database.write() as session:
        session.execute(update(IngestServiceRecord).filter_by(id=service_id).values(online_until=now()))


def count_online(session: Session) -> int:
    return session.scalar(select(func.count()).where(IngestServiceRecord.online_until > now())) or 0


def why_none_reads(services: Services, session: Session) -> str | None:
    """Return why no upload can be read at the moment, or None if they can."""
    if not services.has_ingest_services:
        return None
    if services.broker_state.problem:
        return f"The server cannot hand it to an ingest service. {services.broker_state.problem}"
    online = session.scalars(select(IngestServiceRecord).where(IngestServiceRecord.online_until > now())).all()
    if not online:
        return "No ingest service is online. It will be read once `backspan ingest` runs."
    if all(map(_problem, online)):
        return f"The ingest service on {online[0].host} cannot read it. {_problem(online[0])}"
    return None


def list_services(services: Services, caller: Caller) -> list[IngestService]:
    with services.database.read() as session:
        tasks = _tasks(session, caller)
        records = session.scalars(select(IngestServiceRecord).order_by(IngestServiceRecord.host, "id")).all()
    is_local = not services.has_ingest_services
    if is_local:
        records = [IngestServiceRecord(id="", host=socket.gethostname(), version=__version__, seen_at=now())]
    found = []
    for one in records:
        is_online = is_local or one.online_until > now()
        own = tasks.get(one.id, []) if is_online else []
        found.append(
            IngestService(
                id=one.id or "server",
                host=one.host,
                is_local=is_local,
                state="busy" if own else "idle" if is_online else "offline",
                problem=_problem(one) or (None if is_local else services.broker_state.servers_problem),
                seen_at=one.seen_at,
                tasks=own,
            )
        )
    return found


def _problem(record: IngestServiceRecord) -> str | None:
    return record.problem or version_mismatch({"backspan": record.version})


def _tasks(session: Session, caller: Caller) -> dict[str, list[IngestTask]]:
    """Return the tasks under way, by the id of the service that holds each one's lease."""
    read, found = RankReadRecord, dict[str, list[IngestTask]]()
    runs = select(RunRecord).where(RunRecord.ingest_token.is_not(None), RunRecord.ingest_after > now())
    ranks = select(RunRecord, read.ingest_token, read.rank).join(read)
    ranks = ranks.where(read.is_waiting, read.ingest_token.is_not(None), read.ingest_after > now())
    for run, token, rank in [
        *((run, run.ingest_token, None) for run in session.scalars(runs)),
        *session.execute(ranks),
    ]:
        task = IngestTask(run_id=run.id, name=run.name or run.filename or "unnamed", rank=rank)
        own = found.setdefault((token or "").rpartition(":")[0], [])
        own.append(task if caller.may("read", run.project.name) else IngestTask())
    return found
