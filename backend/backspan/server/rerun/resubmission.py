"""Shows the script of a job that has ended, and submits the job again, as it was or with that script corrected."""

import shlex
from dataclasses import dataclass

import msgspec

from backspan.capture.options import Target
from backspan.errors import InputError
from backspan.masking import MASK
from backspan.masking.blanks import Blanks, carry_secrets
from backspan.masking.commands import split_line
from backspan.masking.text import mask_source
from backspan.remote import job_code
from backspan.remote.edits import Edits, encode_source
from backspan.server.auth.rights import Caller
from backspan.server.jobs import lifecycle
from backspan.server.jobs.schemas import CODE_FIELDS, NewJob
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects.lookup import ensure_project
from backspan.server.rerun import schemas, stored
from backspan.server.services import Services
from backspan.server.storage.blobs import Blobs
from backspan.server.storage.database import new_id


@dataclass
class _Code:
    """What is stored of a job's code. A job of a repository has no archives."""

    # By whether it is the archive of a gate's base.
    archives: dict[bool, bytes]
    edits: Edits | None
    # The script's path and its text as it was sent, if the server has that.
    path: str
    script: str | None


def make_offer(services: Services, caller: Caller, job_id: str) -> schemas.JobOffer:
    job = _readable_job(services, caller, job_id)
    try:
        code = _load_code(services.blobs, job)
        _filled(job, blanks := Blanks())
    except InputError as error:
        return schemas.JobOffer(obstacle=str(error))
    script = None if code.script is None else mask_source(code.script)
    plan = schemas.JobPlan(path=code.path, script=script, env_names=sorted(job.env), secrets=blanks.labels)
    return schemas.JobOffer(plan=plan)


def submit(services: Services, caller: Caller, job_id: str, new: schemas.Resubmission) -> JobRecord:
    job, blobs, again_id = _readable_job(services, caller, job_id), services.blobs, new_id()
    code, again = _load_code(blobs, job), _filled(job, Blanks(new.secrets))
    if new.script is not None:
        _replace_script(code, new.script)
    settings = again.gate or again.bisect
    if settings and settings.time_budget_s and settings.time_budget_s >= (new.timeout_s or again.timeout_s):
        raise InputError(f"The timeout must be more than the job's time budget, which is {settings.time_budget_s:g} s.")
    contents = {
        blobs.job_code(lifecycle.code_id(again_id, is_base=is_base)): content
        for is_base, content in code.archives.items()
    }
    if code.edits:
        contents[blobs.job_edits(again_id)] = msgspec.json.encode(code.edits)
    with blobs.scratch() as folder:
        for blob, content in contents.items():
            (folder / "blob").write_bytes(content)
            blobs.keep(folder / "blob", blob)
    fields = again.model_dump(exclude={"project", *CODE_FIELDS})
    fields |= new.model_dump(include={"env", "timeout_s"}, exclude_none=True)
    with services.database.write() as session:
        fields |= {"project": ensure_project(session, again.project), "is_rerun": job.is_rerun}
        session.add(queued := JobRecord(id=again_id, status="queued", submitted_by=caller.name, **fields))
    services.jobs_changed.set()
    return queued


def _readable_job(services: Services, caller: Caller, job_id: str) -> JobRecord:
    with services.database.read() as session:
        job = lifecycle.find_job(session, job_id)
    # A token that can only submit must not be able to read the project's code.
    caller.require("read", job.project.name)
    return job


def _load_code(blobs: Blobs, job: JobRecord) -> _Code:
    if job.finished_at is None:
        raise InputError("The job has not ended.")
    if not job.capture.get("keep_source", True):
        raise InputError("The job was submitted with `--no-source`, so its code is not given out or run again.")
    path = Target.parse(job.target, [], is_module=job.is_module).source.removeprefix("./")
    path = f"{path.replace('.', '/')}.py" if job.is_module else path
    archives, script = {}, None
    try:
        edits = stored.read_edits(blobs, job.id) if job.is_rerun else None
        for is_base in () if job.git_url else (False, True) if job.against_rev else (False,):
            code_id = lifecycle.code_id(job.id, is_base=is_base)
            if stored.masked_texts(blobs, code_id):
                raise InputError("The job's code holds masked secrets, as after a restore. Submit the code again.")
            with blobs.open(blobs.job_code(code_id)) as file:
                archives[is_base] = file.read()
        if archives and path in stored.python_files(blobs, job.id, path):
            script = stored.read_source(blobs, job.id, path)
    except FileNotFoundError:
        raise InputError("The server no longer has the job's code.") from None
    if edits and any(MASK in text for text in (*edits.base.values(), *edits.new.values())):
        raise InputError("The job's edits hold masked secrets, as after a restore. Edit its run again.")
    return _Code(archives, edits, path, edits.new.get(path, script) if edits else script)


def _filled(job: JobRecord, blanks: Blanks) -> NewJob:
    again = NewJob.like(job)
    again.args = blanks.in_command(again.args)
    again.git_url = again.git_url and blanks.in_word(again.git_url)
    if (against := again.capture.against) and MASK in against:
        again.capture.against = shlex.join(blanks.in_command(split_line(against)))
    return again


def _replace_script(code: _Code, edited: str) -> None:
    if code.script is None:
        raise InputError("The server does not have this job's script, so it cannot be changed here.")
    if not edited.strip():
        raise InputError("The script is empty.")
    text = carry_secrets(code.path, edited, mask_source(code.script), code.script)
    content = encode_source(code.path, text)
    if code.edits:
        code.edits.new[code.path] = text
    else:
        code.archives[False] = job_code.rewritten(code.archives[False], {code.path: content}.get)
        job_code.list_files(code.archives[False])
