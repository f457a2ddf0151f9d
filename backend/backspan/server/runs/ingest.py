"""Turns uploads into rows. The state is in the database, so it resumes after a restart."""

import logging
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
from sqlalchemy import select

from backspan.server.runs import parse
from backspan.server.runs.report_store import save_report
from backspan.server.runs.tables import Run, SourceFile
from backspan.server.services import Services

_log = logging.getLogger(__name__)


def ingest_waiting(services: Services, stop: threading.Event) -> None:
    with services.database.read() as session:
        waiting = session.scalars(select(Run.id).where(Run.status == "processing").order_by(Run.created_at)).all()
    for run_id in waiting:
        if stop.is_set():
            return
        try:
            _ingest(services, run_id, stop)
        except Exception as error:
            _log.exception("Run %s could not be stored", run_id)
            _fail(services, run_id, f"The server could not store the run ({type(error).__name__}). See its log.")


def _ingest(services: Services, run_id: str, stop: threading.Event) -> None:
    with services.blobs.scratch() as folder:
        returncode = _parse_in_child(services.blobs.upload(run_id), folder, stop)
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


def _parse_in_child(upload: Path, folder: Path, stop: threading.Event) -> int:
    command = [sys.executable, "-m", parse.__name__, str(upload), str(folder)]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as child:
        while child.poll() is None:
            if stop.wait(0.05):
                child.kill()
        return child.returncode


def _commit(services: Services, run_id: str, folder: Path) -> None:
    parsed = msgspec.json.decode((folder / parse.RESULT).read_bytes(), type=parse.Parsed)
    services.blobs.keep(folder / parse.EVENTS, services.blobs.events(run_id))
    with services.database.write() as session:
        run = session.get(Run, run_id)
        if run is None:
            services.blobs.delete_run(run_id)
            return
        save_report(session, run, parsed.report)
        session.add_all(SourceFile(run_id=run_id, path=path, text=text) for path, text in parsed.sources.items())
        run.name = run.name or parsed.name
        run.git_commit = run.git_commit or parsed.report.provenance.git_commit
        run.hardware = run.hardware or parsed.report.provenance.hardware
        run.status = "ready"


def _fail(services: Services, run_id: str, error: str) -> None:
    with services.database.write() as session:
        if run := session.get(Run, run_id):
            run.status, run.error = "failed", error
