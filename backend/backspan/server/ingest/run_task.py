"""Takes a run one step further: reads it whole, makes a task of each of its ranks, or joins those."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
from sqlalchemy import select

from backspan.server.ingest import messages, publishing
from backspan.server.ingest.attempt import LOST_FILE, Attempt
from backspan.server.ingest.lease import LeaseLostError, RunLease
from backspan.server.ingest.masked_files import masked_files
from backspan.server.ingest.queue import READER_VERSION, forget_ranks
from backspan.server.ingest.tables import RankReadRecord
from backspan.server.runs.files import Parts, fetch_upload, replace_part, replace_upload
from backspan.server.runs.tables import PartRecord, RankRecord, RunRecord

_FETCHES_AT_ONCE = 8


def advance(attempt: Attempt[RunLease]) -> None:
    lease, run_id = attempt.lease, attempt.lease.task.run_id
    with lease.services.database.read() as session:
        parts = session.scalars(select(PartRecord).where(PartRecord.run_id == run_id)).all()
        of_run = select(RankReadRecord).where(RankReadRecord.run_id == run_id).order_by(RankReadRecord.rank)
        reads = {read.rank: read for read in session.scalars(of_run)}
        shown = set(session.scalars(select(RankRecord.rank).where(RankRecord.run_id == run_id)))
        has_report = bool(session.scalar(select(RunRecord.has_report).where(RunRecord.id == run_id)))
    if any(read.is_waiting for read in reads.values()):
        # A rank arrived while the lease was being taken.
        lease.give_up(retry_s=0)
    elif unread := [RankReadRecord.unread(run_id, it.rank, it.size_bytes) for it in parts if it.rank not in reads]:
        _queue(lease, unread)
    elif outdated := [read for read in reads.values() if read.version != READER_VERSION]:
        _read_again(lease, outdated)
    elif not reads or (len(reads) == 1 and reads[min(reads)].error):
        # A group's only file may be no single rank, but several that were merged.
        _read_whole(attempt, {part.rank: part.blob_id for part in parts}, has_report)
    elif lost := next((read for read in reads.values() if read.error and read.rank in shown), None):
        # A join would delete that rank's rows, which may be all that is left of it.
        publishing.fail(lease, f"Rank {lost.rank} could not be read again. {lost.error}")
    else:
        _join(attempt, reads, is_archive=not parts)


def _queue(lease: RunLease, reads: list[RankReadRecord]) -> None:
    with lease.ending() as (session, run):
        if run is None:
            raise LeaseLostError
        session.add_all(reads)


def _read_again(lease: RunLease, reads: list[RankReadRecord]) -> None:
    """This counts as an attempt, so that results which never become usable are not made for ever."""
    with lease.holding() as (session, _):
        for read in reads:
            session.merge(RankReadRecord.unread(read.run_id, read.rank, read.size_bytes, read.files))
    lease.give_up(retry_s=0, counts_as_attempt=True)


def _read_whole(attempt: Attempt[RunLease], parts: Parts, has_report: bool) -> None:
    lease, folder, blobs = attempt.lease, attempt.folder, attempt.lease.services.blobs
    try:
        upload = fetch_upload(blobs, lease.task.run_id, parts, folder)
    except FileNotFoundError:
        publishing.fail(lease, LOST_FILE)
        return
    parsed = None

    def show_first_report() -> None:
        """Show the report while the child goes on to build the timeline."""
        nonlocal parsed
        if not (has_report or parsed) and (folder / messages.RESULT).exists():
            publishing.show_report(attempt, parsed := messages.read_parsed(folder))

    problem = attempt.run(messages.ReadUpload(str(upload)), show_first_report)
    copies = masked_files(folder)
    for copy in (copies or {}).values():
        # Hold the run's lock, or this could overwrite a file that is being uploaded again.
        with lease.holding() as (session, run):
            if parts:
                replace_part(blobs, session, run.id, min(parts), copy)
            else:
                replace_upload(blobs, run, copy)
    if problem:
        show_first_report()
        publishing.fail(lease, problem)
    elif (folder / messages.SPLIT).exists():
        _split(attempt)
    else:
        attempt.keep("events*.parquet")
        is_stored, parsed = parsed is not None, parsed or messages.read_parsed(folder)
        is_masked = copies is not None or not (parsed.has_run_file or parts)
        publishing.publish(attempt, parsed, {}, is_masked=is_masked, is_stored=is_stored)


def _split(attempt: Attempt[RunLease]) -> None:
    folder, run_id = attempt.folder, attempt.lease.task.run_id
    split = msgspec.json.decode((folder / messages.SPLIT).read_bytes(), type=messages.Split)
    reads = []
    for rank, names in split.files.items():
        size_bytes = sum((folder / messages.input_name(rank, index)).stat().st_size for index in range(len(names)))
        reads.append(RankReadRecord.unread(run_id, rank, size_bytes, names))
    attempt.keep("rank-*.input-*")
    attempt.keep(messages.SPLIT)
    _queue(attempt.lease, reads)


def _join(attempt: Attempt[RunLease], reads: dict[int, RankReadRecord], *, is_archive: bool) -> None:
    lease, blobs, run_id = attempt.lease, attempt.lease.services.blobs, attempt.lease.task.run_id
    split = messages.Split({}, [], has_unread_files=False)
    if is_archive:
        try:
            with blobs.open(blobs.of_run(run_id, messages.SPLIT)) as file:
                split = msgspec.json.decode(file.read(), type=messages.Split)
        except (FileNotFoundError, msgspec.DecodeError):
            with lease.holding() as (session, _):
                forget_ranks(session, run_id)
            lease.give_up(retry_s=0, counts_as_attempt=True)
            return

    def fetched(read: RankReadRecord) -> messages.RankToJoin:
        # The child reports a result that is missing, like one that is damaged.
        path = attempt.folder / "missing"
        with contextlib.suppress(FileNotFoundError):
            path = (
                path if read.error else blobs.fetch(blobs.of_run(run_id, messages.result_name(read.rank)), path.parent)
            )
        return messages.RankToJoin(read.rank, None if read.error else str(path), read.error, read.digests)

    with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
        ranks = list(pool.map(fetched, reads.values()))
    if problem := attempt.run(messages.JoinRanks(ranks, split.warnings, split.has_unread_files)):
        publishing.fail(lease, problem)
    elif (parsed := messages.read_parsed(attempt.folder)).to_read_again:
        _read_again(lease, [reads[rank] for rank in parsed.to_read_again])
    else:
        attempt.keep("events*.parquet")
        stored = {rank: read.digests for rank, read in reads.items()}
        # An archive is split only if it has no secrets.
        is_masked = is_archive or all(read.is_masked for read in reads.values())
        publishing.publish(attempt, parsed, stored, is_masked=is_masked)
