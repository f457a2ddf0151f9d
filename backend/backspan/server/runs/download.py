"""Prepares a run's uploaded file for download."""

from pathlib import Path

from backspan.server.errors import GoneError
from backspan.server.ingest.masked_files import as_masked
from backspan.server.runs.files import as_one_file, fetch_upload, parts_of
from backspan.server.runs.lookup import find_run
from backspan.server.services import Services


def prepare_download(services: Services, run_id: str, scratch: Path) -> Path:
    """Return one local file with the run's upload, its secrets masked. It lasts as long as the `scratch` folder."""
    with services.database.read() as session:
        run, parts = find_run(session, run_id), parts_of(session, run_id)
    try:
        upload = fetch_upload(services.blobs, run_id, parts, scratch)
    except FileNotFoundError:
        cause = "Retention has dropped the run's file." if run.is_pruned else "The run's file is no longer stored."
        raise GoneError(cause) from None
    return as_one_file(upload if run.is_masked else as_masked(services.children, upload, scratch), scratch)
