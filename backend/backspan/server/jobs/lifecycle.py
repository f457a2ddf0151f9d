"""A job's submission and its end."""

from pathlib import PurePosixPath

from fastapi import HTTPException
from sqlalchemy.orm import Session

from backspan import job_code
from backspan.capture.options import Target
from backspan.errors import InputError
from backspan.repeats import target_of
from backspan.server.database import new_id, now
from backspan.server.jobs.schemas import NewJob
from backspan.server.jobs.tables import Job, JobStatus
from backspan.server.projects import project_named
from backspan.server.services import Services


def find_job(session: Session, job_id: str) -> Job:
    job = session.get(Job, job_id)
    if job is None:
        raise HTTPException(404, "There is no such job.")
    return job


def submit(services: Services, new: NewJob) -> Job:
    target = Target.parse(new.target, new.args, is_module=new.is_module)
    job_id = new_id()
    with services.blobs.scratch() as folder:
        (folder / "code").write_bytes(_checked_code(new, target))
        services.blobs.keep(folder / "code", services.blobs.job_code(job_id))
    with services.database.write() as session:
        job = Job(
            id=job_id,
            project=project_named(session, new.project),
            name=new.name or target.default_name or new.target,
            status="queued",
            **new.model_dump(exclude={"project", "name", "script", "archive"}),
        )
        session.add(job)
    return job


def cancel(job: Job) -> None:
    """A running job ends when its worker has stopped it."""
    if job.status == "queued":
        end(job, "cancelled")
    elif job.status == "running":
        job.cancel_requested = True
    elif job.status != "cancelled":
        raise HTTPException(409, "The job has already ended.")


def delete(services: Services, job_id: str) -> None:
    with services.database.write() as session:
        job = find_job(session, job_id)
        if job.finished_at is None:
            raise HTTPException(409, "The job has not ended. Cancel it first.")
        session.delete(job)
    services.blobs.job_code(job.id).unlink(missing_ok=True)


def end(job: Job, status: JobStatus, error: str | None = None) -> None:
    job.status, job.finished_at = status, now()
    job.error = "The job was cancelled." if status == "cancelled" else error
    job.env = dict.fromkeys(job.env, "")


def _checked_code(new: NewJob, target: Target) -> bytes:
    if new.script is not None and new.archive is None:
        if not new.script.strip():
            raise InputError("The script is empty.")
        path = f"{target.source.replace('.', '/')}.py" if new.is_module else target.source
        content = job_code.single_file(path, new.script)
    elif new.archive is not None and new.script is None:
        content = new.archive
    else:
        raise InputError("Give either `script` or `archive`.")
    files = set(map(PurePosixPath, job_code.list_files(content)))
    if not new.is_module and PurePosixPath(target.source) not in files:
        raise InputError(f"The job's files do not include {target.source!r}. Does .gitignore leave it out?")
    base = target_of(new.capture.against) if new.capture.against is not None else None
    if base and base.kind != "module" and PurePosixPath(base.source) not in files:
        raise InputError(f"The job's files do not include {base.source!r}, which it runs against. Send its folder.")
    return content
