"""Submits, cancels, ends and deletes jobs."""

import contextlib
from pathlib import PurePosixPath

from sqlalchemy.orm import Session

from backspan import julia
from backspan.capture.options import Target
from backspan.errors import InputError
from backspan.launch.repeats import target_of
from backspan.remote import job_code
from backspan.remote.worker_protocol import Capture
from backspan.server.alerts.failed_jobs import alert_if_failed
from backspan.server.errors import ConflictError, NotFoundError
from backspan.server.jobs import secrets
from backspan.server.jobs.schemas import CODE_FIELDS, NewJob
from backspan.server.jobs.tables import JobRecord, JobStatus
from backspan.server.projects.lookup import ensure_project
from backspan.server.services import Services
from backspan.server.storage.database import mark_erasing, new_id, now


def find_job(session: Session, job_id: str) -> JobRecord:
    job = session.get(JobRecord, job_id)
    if job is None:
        raise NotFoundError("There is no such job.")
    return job


def code_id(job_id: str, *, is_base: bool) -> str:
    """Return the name under which the job's archive, or that of its gate's base, is stored."""
    return f"{job_id}.base" if is_base else job_id


def submit(services: Services, new: NewJob, submitted_by: str | None = None) -> JobRecord:
    target = Target.parse(new.target, new.args, is_module=new.is_module)
    if new.bench is not None:
        new.bench.options().check(target)
        if new.capture != Capture(seed=new.capture.seed):
            raise InputError("A bench takes no steps, repeats or base variant. Of those options only the seed applies.")
    job_id = new_id()
    if sum(code is not None for code in (new.script, new.archive, new.git_url)) != 1:
        raise InputError("Give either `script` or `archive`, or else `git_url`.")
    if new.git_url is None and new.git_revision is not None:
        raise InputError("A revision needs its repository's URL.")
    _check_revisions(new)
    if new.git_url is None:
        codes = {job_id: _checked_code(new, target)}
        if new.base_archive is not None:
            job_code.list_files(new.base_archive)
            codes[code_id(job_id, is_base=True)] = new.base_archive
        with services.blobs.scratch() as folder:
            for name, content in codes.items():
                (folder / "code").write_bytes(content)
                services.blobs.keep(folder / "code", services.blobs.job_code(name))
    else:
        job_code.check_inside(target.source)
        if new.capture.against is not None:
            target_of(new.capture.against)
    with services.database.write() as session:
        job = JobRecord(
            id=job_id,
            project=ensure_project(session, new.project),
            name=new.name or target.default_name or new.target,
            status="queued",
            submitted_by=submitted_by,
            **new.model_dump(exclude={"project", "name", *CODE_FIELDS}),
        )
        session.add(job)
    services.jobs_changed.set()
    return job


def cancel(job: JobRecord) -> None:
    """End a queued job at once. Flag a running one, which ends when its worker has stopped it."""
    if job.status == "queued":
        end(job, "cancelled")
    elif job.status == "running":
        job.cancel_requested = True
    elif job.status != "cancelled":
        raise ConflictError("The job has already ended.")


def delete(services: Services, job_id: str) -> None:
    with services.reserve.released():
        with services.database.write() as session:
            job = find_job(session, job_id)
            if job.finished_at is None:
                raise ConflictError("The job has not ended. Cancel it first.")
            session.delete(job)
            mark_erasing(session)
        # Any file that cannot be deleted now is removed later as an orphan.
        with contextlib.suppress(OSError):
            services.blobs.delete(services.blobs.job_code(job.id))
            services.blobs.delete(services.blobs.job_code(code_id(job.id, is_base=True)))
            services.blobs.delete(services.blobs.job_edits(job.id))


def end(job: JobRecord, status: JobStatus, error: str | None = None) -> None:
    """Set the job's final status, erase its secrets, and raise an alert if it failed."""
    job.status, job.finished_at = status, now()
    job.error = "The job was cancelled." if status == "cancelled" else error
    secrets.erase(job)
    mark_erasing(Session.object_session(job))
    alert_if_failed(job)


def _check_revisions(new: NewJob) -> None:
    revision, against = new.gate and new.gate.against_rev, new.capture.against
    if new.gate and revision is None and against is None:
        raise InputError("A gate needs a base. Give its `against_rev`, or `capture.against`.")
    kinds = {"gate.against_rev": revision, "bisect": new.bisect, "bench": new.bench, "capture.against": against}
    if len(given := [name for name, value in kinds.items() if value is not None]) > 1:
        raise InputError(f"Give `{given[0]}` or `{given[1]}`, not both.")
    if new.bisect and new.git_url is None:
        raise InputError("A bisect needs a repository's URL.")
    if new.base_archive is not None and not (revision and new.archive):
        raise InputError("`base_archive` needs `gate.against_rev` and an `archive`.")
    if revision and new.git_url is None and new.base_archive is None:
        raise InputError("A revision to run against needs its repository's URL, or its files in `base_archive`.")
    settings = new.gate or new.bisect
    if settings and settings.time_budget_s and settings.time_budget_s >= new.timeout_s:
        raise InputError(f"The time budget must be less than the job's timeout, which is {new.timeout_s:g} s.")


def _checked_code(new: NewJob, target: Target) -> bytes:
    content = new.archive or b""
    if target.is_julia:
        julia.check(target)
    if new.script is not None:
        if not new.script.strip():
            raise InputError("The script is empty.")
        path = f"{target.source.replace('.', '/')}.py" if new.is_module else target.source
        content = job_code.single_file(path, new.script)
    files = set(map(PurePosixPath, job_code.list_files(content)))
    if target.kind != "module" and PurePosixPath(target.source) not in files:
        raise InputError(f"The job's files do not include {target.source!r}. Does .gitignore leave it out?")
    base = target_of(new.capture.against) if new.capture.against is not None else None
    if base and base.kind != "module" and PurePosixPath(base.source) not in files:
        raise InputError(f"The job's files do not include {base.source!r}, which it runs against. Send its folder.")
    return content
