"""Queues alerts. A background task sends them once the caller's transaction has committed."""

import hashlib
import re

from sqlalchemy import select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from backspan.masking.text import mask_log
from backspan.server.alerts.tables import DeliveryRecord, DestinationRecord, RaisedAlertRecord

_LONGEST_TITLE = 140
_LONGEST_TEXT = 2000
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]{0,30}m")
# Control characters other than the line feed, and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def raise_alert(session: Session, project_id: int, kind: str, key: str, title: str, text: str, path: str) -> None:
    """Queue a message for each of the project's destinations, unless it has had an alert of this kind and key.

    `title` and `text` are plain text, which is masked and shortened here. `path` is the dashboard's page to link to,
    such as `/jobs/ID`, with its parts already quoted.
    """
    digest = hashlib.sha256(f"{kind}\0{key}".encode(errors="replace")).hexdigest()
    insert = sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert
    remember = insert(RaisedAlertRecord).values(project_id=project_id, digest=digest).on_conflict_do_nothing()
    if session.scalar(remember.returning(RaisedAlertRecord.digest)) is None:
        return
    # The lock keeps a destination from being deleted before the commit, which would fail the caller's transaction.
    destinations = select(DestinationRecord.id).where(DestinationRecord.project_id == project_id)
    for destination_id in session.scalars(destinations.with_for_update(read=True, key_share=True)).all():
        queue_message(session, destination_id, kind, title, text, path)


def queue_message(session: Session, destination_id: str, kind: str, title: str, text: str, path: str) -> None:
    title = " ".join(_presentable(title, _LONGEST_TITLE).split())
    text = _presentable(text, _LONGEST_TEXT)
    session.add(DeliveryRecord(destination_id=destination_id, kind=kind, title=title, text=text, path=path))


def _presentable(text: str, length: int) -> str:
    # Masking comes before shortening, since half of a secret would not be recognised.
    text = _UNPRINTABLE.sub(" ", _COLOUR_CODE.sub("", mask_log(text))).strip()
    return text if len(text) <= length else f"{text[: length - 1]}…"
