"""Turns uploads into rows. The state is in the database, so it resumes after a restart."""

import contextlib
import logging
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
from sqlalchemy import select

from backspan.server.runs import parse
from backspan.server.runs.report_store import ANALYSIS_VERSION, add_rank, save_report
from backspan.server.runs.tables import Run, SourceFile
from backspan.server.services import Services

_log = logging.getLogger(__name__)


def ingest_waiting(services: Services, stop: threading.Event) -> None:
    """New uploads come first. Then runs that an earlier version analysed are read again, the newest first."""
    is_new = Run.status == "processing"
    is_outdated = (Run.status == "ready") & (Run.analysis_version < ANALYSIS_VERSION)
    while not stop.is_set():
        with services.database.read() as session:
            run_id = session.scalar(select(Run.id).where(is_new).order_by(Run.created_at).limit(1)) or session.scalar(
                select(Run.id).where(is_outdated).order_by(Run.created_at.desc()).limit(1)
            )
        if run_id is None:
            return
        try:
            _ingest(services, run_id, stop)
        except Exception as error:
            _log.exception("Run %s could not be stored", run_id)
            _fail(services, run_id, f"The server could not store the run ({type(error).__name__}). See its log.")


def _ingest(services: Services, run_id: str, stop: threading.Event) -> None:
    with services.blobs.scratch() as folder:
        returncode = _parse_in_child(services, run_id, folder, stop)
        # A signal that is meant for the whole service can reach the child first.
        if returncode and stop.wait(1):
            return
        if (folder / parse.REFUSAL).exists():
            _fail(services, run_id, (folder / parse.REFUSAL).read_text("utf-8"))
        elif returncode:
            cause = "was killed, perhaps for lack of memory" if returncode < 0 else "failed; see the server's log"
            _fail(services, run_id, f"The process that read the file {cause}.")
        else:
            _commit(services, run_id, folder)


def _parse_in_child(services: Services, run_id: str, folder: Path, stop: threading.Event) -> int:
    command = [sys.executable, "-m", parse.__name__, str(services.blobs.upload(run_id)), str(folder)]
    told = None
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as child:
        while child.poll() is None:
            if stop.wait(0.05):
                child.kill()
            # The file is absent at first, and empty for a moment while it is rewritten.
            with contextlib.suppress(FileNotFoundError, ValueError):
                if (share := float((folder / parse.PROGRESS).read_text())) != told:
                    told = share
                    if not _note_progress(services, run_id, share):
                        child.kill()
        return child.returncode


def _note_progress(services: Services, run_id: str, share: float) -> bool:
    """False if the run has been deleted."""
    with services.database.write() as session:
        if run := session.get(Run, run_id):
            run.progress = share if run.status == "processing" else None
        return run is not None


def _commit(services: Services, run_id: str, folder: Path) -> None:
    parsed = msgspec.json.decode((folder / parse.RESULT).read_bytes(), type=parse.Parsed)
    for name in map(parse.events_name, range(1 + len(parsed.other_ranks))):
        services.blobs.keep(folder / name, services.blobs.events(run_id, name))
    with services.database.write() as session:
        run = session.get(Run, run_id)
        if run is None:
            services.blobs.delete_run(run_id)
            return
        save_report(session, run, parsed.report)
        for report in parsed.other_ranks:
            add_rank(session, run, report)
        for path, text in parsed.sources.items():
            session.merge(SourceFile(run_id=run_id, path=path, text=text))
        run.name = run.name or parsed.name or run.filename or "unnamed"
        run.git_commit = run.git_commit or parsed.report.provenance.git_commit
        run.git_branch = run.git_branch or parsed.report.provenance.git_branch
        run.hardware = run.hardware or parsed.report.provenance.hardware
        run.status, run.progress = "ready", None


def _fail(services: Services, run_id: str, error: str) -> None:
    with services.database.write() as session:
        run = session.get(Run, run_id)
        if run and run.status == "ready":
            _log.warning("Run %s keeps its earlier analysis. %s", run_id, error)
            run.analysis_version = ANALYSIS_VERSION
        elif run:
            run.status, run.error, run.progress = "failed", error, None
