"""Adds, lists, changes, tests and removes a project's destinations."""

from collections import Counter
from urllib.parse import urlencode

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.alerts import schemas
from backspan.server.alerts.addresses import Address
from backspan.server.alerts.deliveries import TEST, retry_now
from backspan.server.alerts.hosts import is_allowed
from backspan.server.alerts.outbox import queue_message
from backspan.server.alerts.tables import DeliveryRecord, DestinationRecord
from backspan.server.errors import ConflictError, NotFoundError
from backspan.server.projects.lookup import find_project
from backspan.server.settings import Settings
from backspan.server.storage.database import mark_erasing

_MOST_DESTINATIONS = 10


def check_host(settings: Settings, address: Address) -> None:
    if not is_allowed(settings.alert_hosts, *address.endpoint):
        raise InputError(
            "The destination's host or port is not allowed. An administrator can add it to BACKSPAN_ALERT_HOSTS."
        )


def list_destinations(session: Session, project: str) -> list[schemas.Destination]:
    records = _of_project(session, project)
    queued = session.execute(
        select(DeliveryRecord.destination_id, DeliveryRecord.kind, func.count())
        .where(DeliveryRecord.destination_id.in_([record.id for record in records]))
        .group_by(DeliveryRecord.destination_id, DeliveryRecord.kind)
    )
    waiting: dict[str, Counter[str]] = {record.id: Counter() for record in records}
    for destination_id, kind, count in queued:
        waiting[destination_id][kind] = count
    return [
        schemas.Destination(
            id=record.id,
            name=record.name,
            kind=record.kind,
            needs_address=record.address is None,
            waiting=waiting[record.id].total(),
            is_testing=TEST in waiting[record.id],
            last_delivery=_last_delivery(record),
        )
        for record in records
    ]


def add(session: Session, project: str, new: schemas.NewDestination, dashboard_url: str) -> str:
    if len(_of_project(session, project)) >= _MOST_DESTINATIONS:
        raise ConflictError(f"A project can have at most {_MOST_DESTINATIONS} destinations.")
    record = DestinationRecord(project=find_project(session, project))
    _fill(session, project, record, new, dashboard_url)
    session.add(record)
    session.flush()
    return record.id


def replace(
    session: Session, project: str, destination_id: str, new: schemas.NewDestination, dashboard_url: str
) -> None:
    """Give the destination a new name and address. The messages that wait for it go there."""
    record = _find(session, project, destination_id)
    _fill(session, project, record, new, dashboard_url)
    record.last_status = record.last_title = record.last_reason = record.last_at = None
    retry_now(session, record.id)
    mark_erasing(session)


def remove(session: Session, project: str, destination_id: str) -> None:
    session.delete(_find(session, project, destination_id))
    mark_erasing(session)


def queue_test(session: Session, project: str, destination_id: str) -> None:
    """Queue a test message, unless one is already waiting."""
    record = _find(session, project, destination_id)
    tests = select(DeliveryRecord.id).where(DeliveryRecord.destination_id == record.id, DeliveryRecord.kind == TEST)
    if session.scalar(tests) is None:
        text = "Its new regressions, its watched jobs that slow or stall, and its failed jobs will be reported here."
        path = f"/project?{urlencode({'name': project})}"
        queue_message(session, record.id, TEST, "A test of this project's alerts", text, path)


def _fill(
    session: Session, project: str, record: DestinationRecord, new: schemas.NewDestination, dashboard_url: str
) -> None:
    address = new.address.model_dump()
    for other in _of_project(session, project):
        if other is not record and other.name == new.name:
            raise ConflictError("The project already has a destination with this name.")
        if other is not record and other.address == address:
            raise ConflictError(f"The destination {other.name!r} has this address, so it would get each message twice.")
    record.name, record.kind, record.address, record.dashboard_url = new.name, new.address.kind, address, dashboard_url


def _of_project(session: Session, project: str) -> list[DestinationRecord]:
    query = select(DestinationRecord).where(DestinationRecord.project_id == find_project(session, project).id)
    return list(session.scalars(query.order_by(DestinationRecord.created_at)))


def _find(session: Session, project: str, destination_id: str) -> DestinationRecord:
    record = session.get(DestinationRecord, destination_id)
    if record is None or record.project.name != project:
        raise NotFoundError("The project has no such destination.")
    return record


def _last_delivery(record: DestinationRecord) -> schemas.LastDelivery | None:
    if not (record.last_status and record.last_at):
        return None
    return schemas.LastDelivery(
        status=record.last_status, title=record.last_title or "", reason=record.last_reason, at=record.last_at
    )
