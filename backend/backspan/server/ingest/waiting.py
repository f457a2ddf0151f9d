"""Says what is happening to a run that is not ready, or why nothing is."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.server.ingest.registry import why_none_reads
from backspan.server.ingest.tables import RankReadRecord
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import now


@dataclass
class Waiting:
    waiting: str | None = None
    # Nothing will happen until an operator acts or an outage ends.
    is_stalled: bool = False
    progress: float | None = None


def explain(services: Services, session: Session, run: RunRecord) -> Waiting:
    if run.status != "processing":
        return Waiting(progress=run.progress)
    read = RankReadRecord
    is_under_way = read.ingest_token.is_not(None) & (read.ingest_after > now())
    counts = (func.count(), func.count().filter(read.is_waiting), func.count().filter(is_under_way))
    figures = select(*counts, func.max(read.error).filter(read.is_waiting)).where(read.run_id == run.id)
    ranks, unread, under_way, outage = session.execute(figures).one()
    share = (ranks - unread) / ranks if unread else None
    is_held_back = run.ingest_after is not None and run.ingest_after > now()
    if run.ingest_token and is_held_back:
        if ranks:
            return Waiting("Joining the ranks…")
        return (
            Waiting("Building the timeline…") if run.has_report else Waiting("Reading the file…", False, run.progress)
        )
    if not under_way and (reason := why_none_reads(services, session) or outage or run.error):
        return Waiting(reason, is_stalled=True, progress=share)
    if under_way or 0 < unread < ranks:
        return Waiting(f"Reading the ranks: {ranks - unread:,} of {ranks:,} are done…", progress=share)
    if is_held_back and ranks and not unread:
        return Waiting(f"Waiting up to {services.settings.rank_wait_s:g} s for further ranks…")
    return Waiting("Waiting for its turn to be read…")
