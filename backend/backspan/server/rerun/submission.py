"""Queues a rerun. It gets its own copy of the code, so it outlives the original's job."""

import io
import zipfile

import msgspec

from backspan.errors import InputError
from backspan.masking.blanks import Blanks, carry_secrets
from backspan.masking.text import mask_source
from backspan.remote import job_code
from backspan.remote.edits import Edits, encode_source
from backspan.server.errors import ConflictError, GoneError
from backspan.server.jobs.schemas import CODE_FIELDS, LONGEST_TIMEOUT_S
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects.lookup import ensure_project, named_project
from backspan.server.rerun import stored
from backspan.server.rerun.original import USUAL_PAIRS, Original
from backspan.server.rerun.schemas import NewRerun
from backspan.server.services import Services
from backspan.server.storage.blobs import Blobs
from backspan.server.storage.database import new_id


def submit(services: Services, original: Original, new: NewRerun, submitted_by: str | None) -> JobRecord:
    if new.project is not None and not _is_same_project(services, new.project, original.job.project):
        raise ConflictError(
            f"The run has been moved from the project {new.project!r} to {original.job.project!r}, "
            "where its rerun would be stored. Nothing was queued."
        )
    job_id, blobs = new_id(), services.blobs
    repeats = new.repeats if "repeats" in new.model_fields_set else original.repeats
    job, filled = original.filled(blobs, Blanks(new.secrets))
    not_editable = {path: filled.pop(path) for path in filled.keys() - original.files.keys()}
    edited = {}
    for path, text in new.files.items():
        if path not in original.files:
            raise InputError(f"The run has no file {path!r} that can be edited.")
        held = original.text_of(blobs, path)
        edited[path] = carry_secrets(path, text, mask_source(held), filled.get(path, held))
        encode_source(path, edited[path])
    base = original.edits | filled
    contents = {blobs.job_edits(job_id): msgspec.json.encode(Edits(base, base | edited))}
    if original.code_from != "git":
        contents[blobs.job_code(job_id)] = _archive(blobs, original, not_editable)
    with blobs.scratch() as folder:
        for blob, content in contents.items():
            (folder / "blob").write_bytes(content)
            blobs.keep(folder / "blob", blob)
    fields = job.model_dump(exclude={"project", *CODE_FIELDS})
    fields |= new.model_dump(include={"env", "name", "pool"}, exclude_none=True)
    fields["capture"]["repeats"] = repeats
    fields["timeout_s"] = min(max(round(job.timeout_s * 2 * (repeats or USUAL_PAIRS)), 1), LONGEST_TIMEOUT_S)
    with services.database.write() as session:
        project = ensure_project(session, job.project)
        queued = JobRecord(
            id=job_id, project=project, status="queued", is_rerun=True, submitted_by=submitted_by, **fields
        )
        session.add(queued)
    services.jobs_changed.set()
    return queued


def _is_same_project(services: Services, one: str, other: str) -> bool:
    with services.database.read() as session:
        return named_project(session, one) is named_project(session, other)


def edits_of(services: Services, job: JobRecord) -> Edits:
    try:
        return stored.read_edits(services.blobs, job.id)
    except FileNotFoundError:
        raise GoneError("The server does not have the job's edits.") from None


def _archive(blobs: Blobs, original: Original, replaced: dict[str, str]) -> bytes:
    """Return the original's code as an archive, with the texts in `replaced` in place of those files of its job."""
    if original.code_id:
        with blobs.open(blobs.job_code(original.code_id)) as file:
            content = file.read()
        new = {path: text.encode(errors="surrogateescape") for path, text in replaced.items()}
        return job_code.rewritten(content, new.get) if new else content
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in original.files.items():
            archive.writestr(path, encode_source(path, text or ""))
    job_code.list_files(buffer.getvalue())
    return buffer.getvalue()
