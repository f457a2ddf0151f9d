"""Stores what ranks report, and links their captures to runs."""

from datetime import timedelta

import msgspec
from sqlalchemy import delete

from backspan.masking.watches import masked_report
from backspan.model.watch import RankReport
from backspan.server.auth.rights import Caller
from backspan.server.projects.lookup import ensure_project, project_key
from backspan.server.runs.schemas import NewRun
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services
from backspan.server.storage.database import now
from backspan.server.watches.capturing import plan_unless_pending
from backspan.server.watches.lookup import find_watch, last_request, watch_id_of
from backspan.server.watches.schemas import ReportReply
from backspan.server.watches.tables import WatchRankRecord, WatchRecord, WatchRunRecord
from backspan.trends.job import SeenRank, report_interval_s


def store_report(services: Services, project: str, report: RankReport) -> ReportReply:
    report = masked_report(report)
    status = report.status
    status_text, history_text = (msgspec.json.encode(part).decode() for part in (status, report.history))
    with services.database.write() as session:
        watch_id = watch_id_of(project_key(session, project), report.key)
        if (watch := session.get(WatchRecord, watch_id)) is None:
            watch = WatchRecord(id=watch_id, name=report.name, command=report.command, world_size=report.world_size)
            watch.project = ensure_project(session, project)
            session.add(watch)
            session.flush()
        row = session.get(WatchRankRecord, (watch_id, status.rank))
        if row is None or row.sequence < report.sequence:
            row = row or WatchRankRecord(watch_id=watch_id, rank=status.rank)
            row.sequence, row.received_at, row.state = report.sequence, now(), SeenRank(status).state(watch.world_size)
            row.steps, row.recent_us, row.answered = status.steps.count, status.recent_us, status.answered
            row.status, row.history = status_text, history_text
            session.add(row)
            # The other ranks get time to report the same event, so that the alert can name the one that caused it.
            soon = now() + timedelta(seconds=2 * report_interval_s(watch.world_size))
            watch.check_at = min(watch.check_at or soon, soon)
            if status.wants:
                plan_unless_pending(session, watch, status.wants, asked_by=status)
        return ReportReply(id=watch_id, request=last_request(watch))


def link_capture(services: Services, new: NewRun, run_id: str) -> None:
    if new.watch is not None and new.watch_step is not None:
        with services.database.write() as session:
            key = watch_id_of(project_key(session, new.project), new.watch), new.watch_step
            if session.get(WatchRunRecord, key) is None and session.get(RunRecord, run_id) is not None:
                session.add(WatchRunRecord(watch_id=key[0], step=key[1], run_id=run_id))


def delete_watch(services: Services, caller: Caller, watch_id: str) -> None:
    with services.database.write() as session:
        session.delete(find_watch(session, caller, watch_id, "edit"))
        session.execute(delete(WatchRunRecord).where(WatchRunRecord.watch_id == watch_id))
