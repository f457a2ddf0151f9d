"""Reads watched jobs for the list and the live page."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import msgspec
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.model.watch import JobCapture, JobSummary, RankState, RankStatus, StepHistory
from backspan.server.auth.rights import Caller
from backspan.server.errors import NotFoundError
from backspan.server.projects.lookup import is_in_project
from backspan.server.storage.database import now
from backspan.server.watches import schemas
from backspan.server.watches.lookup import find_watch, last_request, seen_ranks
from backspan.server.watches.tables import WatchRankRecord, WatchRecord, WatchRunRecord
from backspan.server.web.fields import Page
from backspan.server.web.listing import has_words, page_of
from backspan.trends.job import SeenRank, is_lost, is_pending, job_state, report_interval_s, summarise

_MOST_CAPTURES = 200
# A list decodes the reports of only so many ranks of each job.
_LISTED_RANKS = 8


def list_watches(session: Session, caller: Caller, wanted: schemas.WatchFilter) -> Page[schemas.ListedWatch]:
    query = select(WatchRecord).where(caller.reads(WatchRecord.project_id), has_words(wanted.q, WatchRecord.name))
    if wanted.project is not None:
        query = query.where(is_in_project(session, WatchRecord.project_id, wanted.project))
    query = query.order_by(WatchRecord.created_at.desc(), WatchRecord.id)
    watches, total = page_of(session, query, wanted.limit, wanted.offset)
    rank = WatchRankRecord
    figures = func.min(rank.received_at), func.max(rank.received_at), func.max(rank.steps), func.max(rank.recent_us)
    by_state = select(rank.watch_id, rank.state, *figures).where(rank.watch_id.in_([one.id for one in watches]))
    groups: dict[str, list[list[Any]]] = defaultdict(list)
    for watch_id, *group in session.execute(by_state.group_by(rank.watch_id, rank.state)):
        groups[watch_id].append(group)
    items, findings = [], _top_findings(session, watches)
    for watch in watches:
        states: set[RankState] = {
            "lost"
            if state in ("running", "silent") and is_lost((now() - oldest).total_seconds(), watch.world_size)
            else state
            for state, oldest, *_ in groups[watch.id]
        }
        _, _, latest, steps, recent_us = zip(*groups[watch.id], strict=True)
        items.append(
            schemas.ListedWatch(
                id=watch.id,
                project=watch.project.name,
                name=watch.name,
                state=job_state(states),
                steps=max(steps),
                recent_us=max(filter(None, recent_us), default=None),
                world_size=watch.world_size,
                created_at=watch.created_at,
                seen_at=max(latest),
                top_finding=findings.get(watch.id),
            )
        )
    return Page(items=items, total=total, limit=wanted.limit, offset=wanted.offset)


def _top_findings(session: Session, watches: Sequence[WatchRecord]) -> dict[str, str | None]:
    rank, by_id = WatchRankRecord, {watch.id: watch for watch in watches}
    lowest = select(rank.watch_id, rank.status).where(rank.watch_id.in_(by_id), rank.rank < _LISTED_RANKS)
    seen: dict[str, list[SeenRank]] = defaultdict(list)
    for watch_id, status in session.execute(lowest):
        seen[watch_id].append(SeenRank(msgspec.json.decode(status, type=RankStatus)))
    titles = {}
    for watch_id, ranks in seen.items():
        findings = summarise(by_id[watch_id].name, by_id[watch_id].world_size, ranks).findings
        titles[watch_id] = next((one.title for one in findings if one.severity != "info"), None)
    return titles


def describe_watch(session: Session, caller: Caller, watch_id: str, rank: int | None) -> schemas.Watch:
    watch = find_watch(session, caller, watch_id, "read")
    seen, request = seen_ranks(session, watch), last_request(watch)
    summary = summarise(watch.name, watch.world_size, seen)
    _add_runs(session, watch, summary)
    rank = summary.ranks[0].rank if rank is None else rank
    if (row := session.get(WatchRankRecord, (watch.id, rank))) is None:
        raise NotFoundError(f"Rank {rank} of this job has not reported.")
    return schemas.Watch(
        id=watch.id,
        project=watch.project.name,
        command=watch.command,
        world_size=watch.world_size,
        created_at=watch.created_at,
        seen_at=now() - timedelta(seconds=min(one.age_s for one in seen)),
        report_interval_s=report_interval_s(watch.world_size),
        summary=summary,
        rank=rank,
        history=msgspec.json.decode(row.history, type=StepHistory),
        pending=request if is_pending(request, seen, watch.world_size) else None,
    )


def _add_runs(session: Session, watch: WatchRecord, summary: JobSummary) -> None:
    """Give each capture its run. Ranks remember only their latest captures, so runs supply the earlier ones."""
    captures = {capture.step: capture for capture in summary.captures}
    linked = select(WatchRunRecord).where(WatchRunRecord.watch_id == watch.id).order_by(WatchRunRecord.step.desc())
    for link in session.scalars(linked.limit(_MOST_CAPTURES)):
        captures.setdefault(link.step, JobCapture(link.step, None, None, False, None, None)).run_id = link.run_id
    summary.captures = [captures[step] for step in sorted(captures)]
