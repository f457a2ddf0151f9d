"""Explains why a worker is offline."""

from sqlalchemy.orm import Session

from backspan.server.auth.tables import ApiTokenRecord
from backspan.server.storage.database import now
from backspan.server.workers.tables import WorkerRecord

_NEW_TOKEN = "Start it with a new worker token."


def why_offline(session: Session, worker: WorkerRecord) -> str:
    if worker.token_id and (refusal := _refusal(session.get(ApiTokenRecord, worker.token_id))):
        return f"{refusal} {_NEW_TOKEN}"
    return "It was shut down." if worker.has_signed_off else "It stopped reporting. See its log and its network."


def _refusal(token: ApiTokenRecord | None) -> str | None:
    if token is None:
        return "Its token was revoked."
    if token.expires_at and token.expires_at < now():
        return "Its token has expired."
    if token.user and not (token.user.is_active and token.user.is_admin):
        state = "an administrator" if token.user.is_active else "active"
        return f"The user who made its token is no longer {state}."
    return None
