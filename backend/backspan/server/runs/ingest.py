"""Turns uploads into rows. The state is in the database, so it resumes after a restart."""

import contextlib
import errno
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import msgspec

from backspan.background import first_line, repeating
from backspan.server.database import UNAVAILABLE, is_outage
from backspan.server.runs import parse
from backspan.server.runs.files import fetch_upload, parts_of
from backspan.server.runs.ingest_lease import IngestLease, due_runs
from backspan.server.runs.report_store import ANALYSIS_VERSION, add_rank, save_report
from backspan.server.runs.tables import Run, SourceFile
from backspan.server.services import Services

_log = logging.getLogger(__name__)
_RENEW_S = 0.5
_LONGEST_NAME = 200


def ingest_waiting(services: Services, stop: threading.Event) -> None:
    while not stop.is_set() and (run_ids := due_runs(services, 1)):
        ingest_run(services, run_ids[0], stop)


def ingest_run(services: Services, run_id: str, stop: threading.Event) -> None:
    """Does nothing if the run is not due, or is being read elsewhere. A fault of the storage never fails a run."""
    lease = IngestLease.take(services, run_id)
    if lease is None:
        return
    try:
        with services.blobs.scratch() as folder:
            _ingest(lease, folder, stop)
    except Exception as error:
        if isinstance(error, OSError) or is_outage(error):
            cause = error.strerror if isinstance(error, OSError) else "the database is not available"
            _log.warning("Run %s will be read again: %s", run_id, first_line(error), extra={"run_id": run_id})
            lease.give_up(
                services.settings.lease_s, f"The server could not store the run, and will try again: {cause}."
            )
            return
        _log.exception("Run %s could not be stored", run_id, extra={"run_id": run_id})
        _fail(lease, f"The server could not store the run ({type(error).__name__}). See its log.")


def _ingest(lease: IngestLease, folder: Path, stop: threading.Event) -> None:
    services = lease.services
    with services.database.read() as session:
        parts = parts_of(session, lease.run_id)
    with repeating(lambda _: lease.renew(_progress(folder)), _RENEW_S, outages=UNAVAILABLE):
        try:
            upload = fetch_upload(services.blobs, lease.run_id, parts, folder)
        except FileNotFoundError:
            _fail(lease, "The uploaded file is no longer in the server's storage.")
            return
        returncode = _parse_in_child(lease, upload, folder, stop)
        # A signal that is meant for the whole service can reach the child first.
        if returncode and (lease.is_lost or stop.wait(1)):
            lease.give_up(retry_s=0)
        elif returncode == parse.DISK_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        elif (folder / parse.REFUSAL).exists():
            _fail(lease, (folder / parse.REFUSAL).read_text("utf-8"))
        elif returncode:
            cause = "was killed, perhaps for lack of memory" if returncode < 0 else "failed; see the server's log"
            _fail(lease, f"The process that read the file {cause}.")
        else:
            _commit(lease, folder)


def _parse_in_child(lease: IngestLease, upload: Path, folder: Path, stop: threading.Event) -> int:
    command = [sys.executable, "-m", parse.__name__, str(upload), str(folder)]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as child:
        while child.poll() is None:
            if stop.wait(0.05) or lease.is_lost:
                child.kill()
        return child.returncode


def _progress(folder: Path) -> float | None:
    with contextlib.suppress(FileNotFoundError):
        return float((folder / parse.PROGRESS).read_text())
    return None


def _commit(lease: IngestLease, folder: Path) -> None:
    blobs, run_id = lease.services.blobs, lease.run_id
    parsed = msgspec.json.decode((folder / parse.RESULT).read_bytes(), type=parse.Parsed)
    for events in sorted(folder.glob("events*.parquet")):
        if not lease.is_lost:
            blobs.keep(events, blobs.events(run_id, events.name))
    with lease.ending() as (session, run):
        if run is None:
            if (other := session.get(Run, run_id)) is None or other.is_pruned:
                blobs.delete_run(run_id)
            return
        save_report(session, run, parsed.report)
        for report in parsed.other_ranks:
            add_rank(session, run, report)
        for path, text in parsed.sources.items():
            session.merge(SourceFile(run_id=run_id, path=path, text=text))
        found = parsed.report.provenance
        run.name = run.name or (parsed.name or run.filename or "unnamed")[:_LONGEST_NAME]
        run.git_commit = run.git_commit or found.git_commit
        run.git_branch = run.git_branch or found.git_branch
        run.hardware = run.hardware or (found.hardware and found.hardware[:_LONGEST_NAME])
        run.status = "ready"
    _log.info("Read run %s", run_id, extra={"run_id": run_id})


def _fail(lease: IngestLease, error: str) -> None:
    with lease.ending() as (_, run):
        if run and run.status == "ready":
            _log.warning("Run %s keeps its earlier analysis. %s", run.id, error)
            run.analysis_version = ANALYSIS_VERSION
        elif run and run.step_us is not None:
            run.status, run.error = "ready", f"The latest ranks are missing from this report. {error}"
        elif run:
            _log.info("Run %s could not be read. %s", run.id, error, extra={"run_id": run.id})
            run.status, run.error = "failed", error
