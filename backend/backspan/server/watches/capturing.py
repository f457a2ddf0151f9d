"""Asks all ranks of a watched job for a capture at one step. They learn of it from the replies to their reports."""

from dataclasses import asdict

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.model.watch import CaptureReason, CaptureRequest, RankStatus
from backspan.server.auth.rights import Caller
from backspan.server.errors import ConflictError
from backspan.server.services import Services
from backspan.server.watches.lookup import find_watch, last_request, seen_ranks
from backspan.server.watches.tables import WatchRankRecord, WatchRecord
from backspan.trends.job import is_pending, plan_capture


def request_capture(services: Services, caller: Caller, watch_id: str) -> CaptureRequest:
    with services.database.write() as session:
        watch = find_watch(session, caller, watch_id, "push")
        if not any(one.state(watch.world_size) in ("running", "silent") for one in seen_ranks(session, watch)):
            raise ConflictError("The job is no longer running, so it cannot be captured.")
        return plan_unless_pending(session, watch, "requested")


def plan_unless_pending(
    session: Session, watch: WatchRecord, reason: CaptureReason, asked_by: RankStatus | None = None
) -> CaptureRequest:
    """Return the request that ranks have still to answer, or else a new one."""
    last = last_request(watch)
    # Every rank of a large job may ask at once, so the usual case reads no other rank.
    if last and asked_by and asked_by.answered < last.number:
        return last
    seen = seen_ranks(session, watch)
    if last and is_pending(last, seen, watch.world_size):
        return last
    request = plan_capture(last, reason, seen, watch.world_size)
    # A watch that was deleted while its job ran has forgotten the requests that the ranks remember.
    answered = select(func.max(WatchRankRecord.answered)).where(WatchRankRecord.watch_id == watch.id)
    request.number = max(request.number, (session.scalar(answered) or 0) + 1)
    watch.request = asdict(request)
    return request
