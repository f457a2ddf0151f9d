"""Raises an alert when a watched job slows, stalls or fails."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from backspan.model.units import duration
from backspan.model.watch import CodePlace, JobSummary, RankSummary, WatchFinding
from backspan.render.watch_text import own_place, place_text
from backspan.server.alerts.outbox import raise_alert
from backspan.server.services import Services
from backspan.server.storage.database import now
from backspan.server.watches.lookup import seen_ranks
from backspan.server.watches.tables import WatchRecord
from backspan.trends.job import report_interval_s, summarise


class _Alert(NamedTuple):
    kind: str
    key: str
    title: str
    text: str


def check_watches(services: Services, started_at: datetime) -> None:
    """`started_at` is when this server began. No rank could report to it before that."""
    with services.database.read() as session:
        due = session.scalars(select(WatchRecord.id).where(WatchRecord.check_at <= now())).all()
    for watch_id in due:
        _check(services, watch_id, (now() - started_at).total_seconds())


def _check(services: Services, watch_id: str, up_s: float) -> None:
    patience_s, began = services.settings.watch_silence_s, now()
    # Reading a large job's ranks takes a while, so it is done before the writers' turn is taken.
    with services.database.read() as session:
        if (watch := session.get(WatchRecord, watch_id)) is None:
            return
        job = summarise(watch.name, watch.world_size, seen := seen_ranks(session, watch))
    may_be_lost = up_s > patience_s + 3 * report_interval_s(watch.world_size)
    quiet = [
        rank
        for rank in job.ranks
        if rank.steps
        and rank.stepless_s >= patience_s
        and (rank.state == "silent" or (rank.state == "lost" and may_be_lost))
    ]
    is_settled = all(
        rank.state not in ("running", "silent", "lost") or (rank.state == "lost" and (quiet or not rank.steps))
        for rank in job.ranks
    )
    with services.database.write() as session:
        if (watch := session.get(WatchRecord, watch_id)) is None:
            return
        for alert in _alerts(job, quiet, watch.alerted_step):
            key, path = f"{watch.id}/{alert.key}", f"/watches/{watch.id}"
            raise_alert(session, watch.project_id, alert.kind, key, alert.title, alert.text, path)
            if alert.kind == "watch_slower":
                watch.alerted_step = job.steps.count
        # A report may have come since the ranks were read, so a watch is left alone only once it has been still.
        is_still = min(one.age_s for one in seen) > report_interval_s(watch.world_size)
        watch.check_at = None if is_settled and is_still else began + timedelta(seconds=5)


def _alerts(job: JobSummary, quiet: list[RankSummary], alerted_step: int) -> Iterator[_Alert]:
    if job.slowdowns and (slowdown := job.slowdowns[-1]).step >= alerted_step:
        before, after = duration(slowdown.before_us), duration(slowdown.after_us)
        text = f"From step {slowdown.step:,} a step takes {after}, up from {before}."
        where = f"Most of that is at {_quoted(slowdown.place)}" if slowdown.place else "No one line accounts for it."
        title = f"{job.name} has become {slowdown.after_us / (slowdown.before_us or 1):.1f} times as slow"
        yield _Alert("watch_slower", str(slowdown.step), title, f"{text} {where}")
    for one in job.findings:
        if one.kind == "periodic_stall" and one.severity == "high":
            text = " ".join([f"{one.title}.", *one.evidence[:1], f"It is at {_quoted(one)}" if one.line else ""])
            yield _Alert("watch_stalls", place_text(one), f"{job.name} stalls again and again", text)
    if quiet:
        # The others usually all wait in one collective, so the rank that is somewhere else is the cause.
        places = Counter(own_place(rank.stack) for rank in quiet)
        rank = min(
            quiet,
            key=lambda rank: (rank.state != "lost", rank.may_be_waiting, places[own_place(rank.stack)], rank.steps),
        )
        what = "has stopped reporting" if rank.state == "lost" else f"has ended no step for {rank.stepless_s:,.0f} s"
        where = f" Its Python was last at {_quoted(place)}" if (place := own_place(rank.stack)) else ""
        title = f"{job.name} has stalled after {job.steps.count:,} steps"
        yield _Alert("watch_silent", str(job.steps.count), title, f"Rank {rank.rank} on {rank.host} {what}.{where}")
    if broken := [rank for rank in job.ranks if rank.state in ("failed", "killed")]:
        verb = "has failed" if any(rank.state == "failed" for rank in broken) else "was killed or has crashed"
        yield _Alert("watch_failed", "", f"{job.name} {verb}", _breakdown(broken))


def _breakdown(broken: list[RankSummary]) -> str:
    """One rank's end makes the others fail where they wait for it, or has their launcher kill them."""
    failed, killed = ([rank for rank in broken if rank.state == state] for state in ("failed", "killed"))
    if causes := [rank for rank in failed if not rank.may_be_waiting]:
        return _ending(causes[0])
    text = "\n".join(_ending(rank) for rank in [*killed[:2], *failed[:2]])
    return f"{len(broken):,} ranks have ended, and which was first is unknown.\n{text}" if len(broken) > 1 else text


def _ending(rank: RankSummary) -> str:
    what, where = (
        ("failed", "The error came from")
        if rank.state == "failed"
        else ("was killed or crashed", "Its Python was last at")
    )
    text = f"Rank {rank.rank} on {rank.host} {what} after {rank.steps:,} steps."
    return f"{text} {where} {_quoted(place)}" if (place := own_place(rank.stack)) else text


def _quoted(place: CodePlace | WatchFinding) -> str:
    return place_text(place) + (f"\n{place.source}" if place.source else ".")
