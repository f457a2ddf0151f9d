"""Stores the reports that a child made of a run and shows them to readers, or records why there are none."""

import contextlib
import logging
from dataclasses import dataclass, field

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from backspan.model.report import Report
from backspan.server.ingest import messages
from backspan.server.ingest.attempt import Attempt
from backspan.server.ingest.lease import LeaseLostError, RunLease
from backspan.server.ingest.queue import forget_ranks
from backspan.server.ingest.tables import RankReadRecord
from backspan.server.runs import report_store
from backspan.server.runs.event_store import events_file
from backspan.server.runs.report_store import ANALYSIS_VERSION, TO_REBUILD, RankChange
from backspan.server.runs.tables import RankRecord, RunRecord, SourceFileRecord
from backspan.server.storage.database import mark_erasing
from backspan.server.what_if import schedule_file

_log = logging.getLogger(__name__)
_LONGEST_NAME = 200
# A transaction replaces whole ranks, and ends once it has this many rows, so that others can write in between.
_ROWS_AT_ONCE = 5000
# The digests of each rank's stored tables.
Digests = dict[int, dict[str, str]]


@dataclass
class _Batch:
    changes: list[RankChange] = field(default_factory=list)
    digests: list[dict[str, object]] = field(default_factory=list)
    rows: int = 0

    def store(self, session: Session, run_id: str) -> None:
        report_store.change_ranks(session, run_id, self.changes)
        if self.digests:
            session.execute(update(RankReadRecord), self.digests)


def show_report(attempt: Attempt[RunLease], parsed: messages.Parsed) -> None:
    """Show a run's first report before its timeline exists."""
    attempt.keep(schedule_file.NAME)
    _save_ranks(attempt, parsed, {}, has_events=False)
    with attempt.lease.holding() as (session, run):
        _describe_run(session, run, parsed, messages.read_report(attempt.folder, 0), [])


def publish(
    attempt: Attempt[RunLease], parsed: messages.Parsed, stored: Digests, *, is_masked: bool, is_stored: bool = False
) -> None:
    """Make the run ready. `is_stored` says that `show_report` has stored all but the names of its events."""
    lease, run_id = attempt.lease, attempt.lease.task.run_id
    with lease.services.database.read() as session:
        earlier = set(session.scalars(select(RankRecord.events).where(RankRecord.run_id == run_id)))
    lowest, last = (None, _Batch()) if is_stored else _save_ranks(attempt, parsed, stored, has_events=True)
    with lease.ending() as (session, run):
        if run is None:
            raise LeaseLostError
        if run.status == "ready" and not run.is_masked:
            mark_erasing(session)
        last.store(session, run_id)
        if lowest:
            _describe_run(session, run, parsed, lowest, list(stored))
        else:
            named = [{"run_id": run_id, "rank": rank.number, "events": rank.events} for rank in parsed.ranks]
            session.execute(update(RankRecord), named)
        run.status, run.error, run.is_masked = "ready", None, is_masked
        unused = _end_split(session, run)
        if not stored:
            # The upload was read whole, whatever went wrong when its file was tried as one rank.
            forget_ranks(session, run_id)
    renamed = filter(None, earlier - {rank.events for rank in parsed.ranks})
    _delete(lease, unused + [events_file(name, traced=traced) for name in renamed for traced in (False, True)])
    _log.info("Read run %s", run_id, extra={"run_id": run_id})


def fail(lease: RunLease, error: str) -> None:
    """Record the error. A run that already has a report keeps it."""
    with lease.ending() as (session, run):
        if run is None:
            return
        if run.status == "ready":
            _log.warning("Run %s keeps its earlier analysis. %s", run.id, error)
            if run.analysis_version == TO_REBUILD:
                run.error = f"The timeline was damaged, and could not be rebuilt. {error}"
            run.analysis_version = ANALYSIS_VERSION
        elif run.has_report:
            lack = "The latest ranks are missing from this report" if run.parts else "The timeline could not be built"
            run.status, run.error = "ready", f"{lack}. {error}"
        else:
            _log.info("Run %s could not be read. %s", run.id, error, extra={"run_id": run.id})
            run.status, run.error = "failed", error
        unused = _end_split(session, run)
    _delete(lease, unused)


def _save_ranks(
    attempt: Attempt[RunLease], parsed: messages.Parsed, stored: Digests, *, has_events: bool
) -> tuple[Report, _Batch]:
    """Store what has changed of each rank's report. Return the lowest rank's, and the last batch of changes.

    That batch is for the transaction that ends the join, so that readers see all of a small join at once.
    """
    lease, run_id, batch = attempt.lease, attempt.lease.task.run_id, _Batch()
    # The lowest rank comes last, since the run takes its figures from that report.
    for position, rank in reversed(list(enumerate(parsed.ranks))):
        report, events = messages.read_report(attempt.folder, position), rank.events if has_events else None
        if not (own := stored.get(rank.number)):
            report_store.save_rank(lease.holding, run_id, report, events)
        else:
            changed = {name for name, digest in rank.digests.items() if own.get(name) != digest}
            batch.changes.append(RankChange(report, events, changed))
            batch.rows += batch.changes[-1].row_count
        if rank.number in stored and own != rank.digests:
            batch.digests.append({"run_id": run_id, "rank": rank.number, "digests": rank.digests})
        if position and batch.rows >= _ROWS_AT_ONCE:
            with lease.holding() as (session, _):
                batch.store(session, run_id)
            batch = _Batch()
    return report, batch


def _describe_run(session: Session, run: RunRecord, parsed: messages.Parsed, lowest: Report, read: list[int]) -> None:
    """`read` has the ranks that were read by themselves, of which some may have been left out."""
    ranks = [rank.number for rank in parsed.ranks]
    if left_out := list(set(read) - set(ranks)):
        report_store.delete_ranks(session, run.id, left_out)
        of_run = update(RankReadRecord).where(RankReadRecord.run_id == run.id)
        session.execute(of_run.where(RankReadRecord.rank.in_(left_out)).values(digests={}))
    report_store.finish_run(session, run, lowest, ranks)
    session.execute(delete(SourceFileRecord).where(SourceFileRecord.run_id == run.id))
    if files := [{"run_id": run.id, "path": path, "text": text} for path, text in parsed.sources.items()]:
        session.execute(insert(SourceFileRecord), files)
    found = lowest.provenance
    run.name = run.name or (parsed.name or run.filename or "unnamed")[:_LONGEST_NAME]
    run.git_commit = run.git_commit or found.git_commit
    run.git_branch = run.git_branch or found.git_branch
    run.hardware = run.hardware or (found.hardware and found.hardware[:_LONGEST_NAME])


def _end_split(session: Session, run: RunRecord) -> list[str]:
    """Forget an archive's ranks, since no further one can join them. Return the names of their files."""
    reads = [] if run.parts else session.scalars(select(RankReadRecord).where(RankReadRecord.run_id == run.id)).all()
    if not reads:
        return []
    inputs = [messages.input_name(read.rank, index) for read in reads for index in range(len(read.files))]
    names = [messages.SPLIT, *inputs, *(messages.result_name(read.rank) for read in reads)]
    forget_ranks(session, run.id)
    return names


def _delete(lease: RunLease, names: list[str]) -> None:
    blobs = lease.services.blobs
    # Any file that cannot be deleted now goes with its run.
    with contextlib.suppress(OSError):
        for name in names:
            blobs.delete(blobs.of_run(lease.task.run_id, name))
