"""Finds watches and their ranks."""

import hashlib
import json

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.model.watch import CaptureRequest, RankStatus
from backspan.server.auth.rights import Caller, Permission
from backspan.server.errors import NotFoundError
from backspan.server.storage.database import now
from backspan.server.watches.tables import WatchRankRecord, WatchRecord
from backspan.trends.job import SeenRank


def watch_id_of(project_key: str, key: str) -> str:
    return hashlib.sha256(json.dumps([project_key, key]).encode()).hexdigest()[:16]


def find_watch(session: Session, caller: Caller, watch_id: str, permission: Permission) -> WatchRecord:
    """A watch in a project where the caller has no role is reported as not found."""
    watch = session.get(WatchRecord, watch_id)
    project = watch.project.name if watch else ""
    if watch is None or not (caller.may(permission, project) or caller.may("read") or caller.by_project.get(project)):
        raise NotFoundError("There is no such watched job.")
    caller.require(permission, project)
    return watch


def seen_ranks(session: Session, watch: WatchRecord) -> list[SeenRank]:
    rows = session.execute(
        select(WatchRankRecord.status, WatchRankRecord.received_at).where(WatchRankRecord.watch_id == watch.id)
    )
    at = now()
    return [SeenRank(msgspec.json.decode(text, type=RankStatus), (at - when).total_seconds()) for text, when in rows]


def last_request(watch: WatchRecord) -> CaptureRequest | None:
    return CaptureRequest(**watch.request) if watch.request else None
