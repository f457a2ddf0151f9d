"""The queue's state: who is sending each message, and what follows an attempt.

An attempt records that it hands its message over before it writes it. Until then any process may take the message
again. From then on it is sent again only if the destination has refused it, so no crash or slow answer repeats one.
"""

import logging
from datetime import timedelta

from sqlalchemy import func, or_, select, update
from sqlalchemy.orm import Session, joinedload

from backspan.server.alerts.protocol import Outcome
from backspan.server.alerts.tables import DeliveryRecord, DeliveryStatus
from backspan.server.storage.database import new_id, now

_log = logging.getLogger(__name__)
TEST = "test"
INTERRUPTED = Outcome(reason="The server stopped during the attempt.", is_temporary=True, is_unanswered=True)
_FIRST_WAIT_S = 5
_LONGEST_WAIT_S = 600
_GIVE_UP_AFTER = timedelta(days=1)


def due_deliveries(session: Session) -> list[DeliveryRecord]:
    """Return the tests and each destination's oldest message, where their time has come. The longest due is first."""
    oldest = (
        select(func.min(DeliveryRecord.id)).where(DeliveryRecord.kind != TEST).group_by(DeliveryRecord.destination_id)
    )
    query = select(DeliveryRecord).where(
        DeliveryRecord.due_at <= now(), or_(DeliveryRecord.kind == TEST, DeliveryRecord.id.in_(oldest))
    )
    return list(session.scalars(query.options(joinedload(DeliveryRecord.destination)).order_by(DeliveryRecord.due_at)))


def claim(session: Session, delivery: DeliveryRecord, lease_s: float) -> bool:
    """Start an attempt at a delivery that is due. If a lost attempt had handed it over, end it and return False."""
    if delivery.is_handed_over:
        _conclude(session, delivery, INTERRUPTED)
        return False
    delivery.token, delivery.due_at = new_id(), now() + timedelta(seconds=lease_s)
    delivery.attempts += 1
    return True


def hand_over(session: Session, token: str, lease_s: float) -> bool:
    """Return whether the attempt may write its message, which it may not once another has taken over."""
    if delivery := _held_by(session, token):
        delivery.is_handed_over, delivery.due_at = True, now() + timedelta(seconds=lease_s)
    return delivery is not None


def finish(session: Session, token: str, outcome: Outcome) -> None:
    if delivery := _held_by(session, token):
        _conclude(session, delivery, outcome)


def retry_now(session: Session, destination_id: str) -> None:
    waiting = (DeliveryRecord.destination_id == destination_id, DeliveryRecord.token.is_(None))
    session.execute(update(DeliveryRecord).where(*waiting).values(due_at=now()))


def _held_by(session: Session, token: str) -> DeliveryRecord | None:
    return session.scalar(select(DeliveryRecord).where(DeliveryRecord.token == token))


def _conclude(session: Session, delivery: DeliveryRecord, outcome: Outcome) -> None:
    status, destination = _status(delivery, outcome), delivery.destination
    if outcome.reason and (status != "retrying" or delivery.attempts == 1):
        names = destination.name, destination.project.name
        _log.warning("An alert for the destination %r of the project %r: %s. %s", *names, status, outcome.reason)
    destination.last_status, destination.last_reason = status, outcome.reason
    destination.last_title, destination.last_at = delivery.title, now()
    if status == "retrying":
        wait_s = min(_FIRST_WAIT_S * 2 ** (delivery.attempts - 1), _LONGEST_WAIT_S)
        delivery.token, delivery.is_handed_over, delivery.due_at = None, False, now() + timedelta(seconds=wait_s)
    else:
        session.delete(delivery)
    if status == "delivered":
        retry_now(session, destination.id)


def _status(delivery: DeliveryRecord, outcome: Outcome) -> DeliveryStatus:
    if outcome.reason is None:
        return "delivered"
    if outcome.is_unanswered and delivery.is_handed_over:
        return "unconfirmed"
    # A message that outlasted a long stop of the server still gets its retries.
    is_stale = now() - delivery.created_at > _GIVE_UP_AFTER and delivery.attempts >= 3
    return "retrying" if outcome.is_temporary and delivery.kind != TEST and not is_stale else "failed"
