"""Finds runs and their ranks, or raises the reason why they cannot be used."""

from sqlalchemy.orm import Session

from backspan.server.auth.rights import Caller
from backspan.server.errors import ConflictError, NotFoundError
from backspan.server.runs.report_store import load_sources, rank_numbers
from backspan.server.runs.tables import RunRecord


def no_such_run() -> NotFoundError:
    return NotFoundError("There is no such run. It may have been deleted.")


def find_run(session: Session, run_id: str) -> RunRecord:
    run = session.get(RunRecord, run_id)
    if run is None:
        raise no_such_run()
    return run


def find_visible_run(session: Session, caller: Caller, run_id: str) -> RunRecord:
    """Find a run for a caller who may be a worker. A worker sees only the runs that jobs made."""
    run = find_run(session, run_id)
    if caller.everywhere == {"work"} and not (run.upload_key or "").startswith("job:"):
        raise no_such_run()
    return run


def find_ready_run(session: Session, run_id: str) -> RunRecord:
    """Find a run that has a report. Further ranks may be on their way into it, or its timeline."""
    run = find_run(session, run_id)
    if run.status != "ready" and not (run.status == "processing" and run.has_report):
        failed = run.status == "failed"
        raise ConflictError(f"The run could not be read: {run.error}" if failed else "The run is still being read.")
    return run


def find_rank(session: Session, run: RunRecord, rank: int | None) -> int:
    """Return the rank's number. The default is the lowest rank."""
    ranks = rank_numbers(session, run)
    if rank is not None and rank not in ranks:
        raise NotFoundError(f"The run has no rank {rank}.")
    return ranks[0] if rank is None else rank


def find_source(session: Session, run: RunRecord, path: str) -> str:
    files = load_sources(session, run, path)
    if not files:
        raise NotFoundError(f"The run has no source file {path!r}.")
    return next(iter(files.values()))
