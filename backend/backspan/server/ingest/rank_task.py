"""Reads one rank, and stores its events, its rows and its result. Readers see none of that until the run is joined."""

from sqlalchemy import func, select

from backspan.importers.identity import MAX_RANKS
from backspan.runfile.layout import PART_PREFIX
from backspan.server.ingest import messages
from backspan.server.ingest.attempt import LOST_FILE, Attempt
from backspan.server.ingest.lease import LeaseLostError, RankLease
from backspan.server.ingest.masked_files import masked_files
from backspan.server.ingest.queue import READER_VERSION
from backspan.server.ingest.tables import RankReadRecord
from backspan.server.runs import report_store
from backspan.server.runs.files import replace_part
from backspan.server.runs.tables import PartRecord, RankRecord, RunRecord


def read_rank(attempt: Attempt[RankLease]) -> None:
    lease, folder = attempt.lease, attempt.folder
    try:
        order, is_shown = _order(attempt)
    except FileNotFoundError:
        fail(lease, LOST_FILE)
        return
    problem = attempt.run(order)
    copies = masked_files(folder)
    for copy in (copies or {}).values():
        # Hold the lock, or this could overwrite a file that is being uploaded again.
        with lease.holding() as (session, read):
            replace_part(lease.services.blobs, session, read.run_id, read.rank, copy)
    digests = {}
    if not problem:
        attempt.keep("events*.parquet")
        attempt.keep(messages.result_name(order.number))
        # A report that readers see stays as it is until the join replaces it.
        for rank in () if is_shown else messages.read_parsed(folder).ranks:
            report_store.save_rows(lease.holding, lease.task.run_id, messages.read_report(folder, 0))
            digests = rank.digests
    if not _end(lease, problem, digests, is_masked=copies is not None):
        raise LeaseLostError


def fail(lease: RankLease, error: str) -> None:
    """Record why the rank is left out of its run."""
    _end(lease, error, {}, is_masked=False)


def _end(lease: RankLease, error: str | None, digests: dict[str, str], *, is_masked: bool) -> bool:
    with lease.ending() as (_, read):
        if read:
            read.is_waiting, read.version = False, READER_VERSION
            read.error, read.digests, read.is_masked = error, digests, is_masked
    return read is not None


def _order(attempt: Attempt[RankLease]) -> tuple[messages.ReadRank, bool]:
    """Fetch the rank's files. Also return whether readers see an earlier report of the rank."""
    services, run_id, rank = attempt.lease.services, attempt.lease.task.run_id, attempt.lease.task.rank or 0
    with services.database.read() as session:
        if (read := session.get(RankReadRecord, (run_id, rank))) is None:
            raise LeaseLostError
        part, is_shown = (session.get(table, (run_id, rank)) for table in (PartRecord, RankRecord))
        world_size = session.scalar(select(RunRecord.world_size).where(RunRecord.id == run_id))
        ranks = select(func.count(), func.min(RankReadRecord.rank)).where(RankReadRecord.run_id == run_id)
        count, lowest = session.execute(ranks.where(RankReadRecord.is_waiting | RankReadRecord.error.is_(None))).one()
    blobs = services.blobs
    if isinstance(part, PartRecord):
        stored = [(f"{PART_PREFIX}{rank}", blobs.part(part.blob_id))]
    else:
        stored = [(name, blobs.of_run(run_id, messages.input_name(rank, at))) for at, name in enumerate(read.files)]
    files = [(name, str(blobs.fetch(blob, attempt.folder))) for name, blob in stored]
    # A rank's share of the run's limits depends on how many there will be. Without a world size, a second may come.
    processes = min(max(count, world_size or 2), MAX_RANKS)
    return messages.ReadRank(rank, files, processes, rank == lowest, part is not None), is_shown is not None
