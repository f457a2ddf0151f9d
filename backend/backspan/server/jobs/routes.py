"""Submit, follow and cancel jobs."""

from typing import Annotated

from fastapi import Query
from sqlalchemy import select

from backspan.examples import Example, list_examples
from backspan.server.auth.access import member, owner, router_for
from backspan.server.fields import Limit, Offset, Page
from backspan.server.jobs import lifecycle, schemas
from backspan.server.jobs.tables import Job, JobStatus, LogChunk
from backspan.server.listing import has_words, page_of
from backspan.server.projects import Project
from backspan.server.services import Shared

reading = router_for(member, "jobs")
submitting = router_for(owner, "jobs")


@submitting.post("/jobs", status_code=202)
def submit_job(services: Shared, new: schemas.NewJob) -> schemas.Job:
    """Queue a script for a worker. This runs code, so it always needs the owner's token."""
    return schemas.Job.of(lifecycle.submit(services, new))


@submitting.post("/jobs/{job_id}/cancel")
def cancel_job(services: Shared, job_id: str) -> schemas.Job:
    with services.database.write() as session:
        lifecycle.cancel(job := lifecycle.find_job(session, job_id))
    return schemas.Job.of(job)


@submitting.delete("/jobs/{job_id}", status_code=204)
def delete_job(services: Shared, job_id: str) -> None:
    """Remove an ended job with its code and log. Its run stays."""
    lifecycle.delete(services, job_id)


@reading.get("/jobs")
def list_jobs(
    services: Shared,
    q: Annotated[str, Query(max_length=200, description="Words in the name or target.")] = "",
    project: str | None = None,
    status: Annotated[list[JobStatus] | None, Query()] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Page[schemas.Job]:
    """Newest first."""
    query = select(Job).where(has_words(q, Job.name, Job.target))
    if project:
        query = query.where(Job.project.has(Project.name == project))
    if status:
        query = query.where(Job.status.in_(status))
    with services.database.read() as session:
        jobs, total = page_of(session, query.order_by(Job.created_at.desc(), Job.id), limit, offset)
        return Page(items=[schemas.Job.of(job) for job in jobs], total=total, limit=limit, offset=offset)


@reading.get("/jobs/{job_id}")
def get_job(services: Shared, job_id: str) -> schemas.Job:
    with services.database.read() as session:
        return schemas.Job.of(lifecycle.find_job(session, job_id))


@reading.get("/jobs/{job_id}/log")
def get_log(services: Shared, job_id: str, after: Annotated[int, Query(ge=0, lt=2**63)] = 0) -> schemas.Log:
    """The script's standard output and error."""
    with services.database.read() as session:
        lifecycle.find_job(session, job_id)
        query = select(LogChunk).where(LogChunk.job_id == job_id, LogChunk.id > after).order_by(LogChunk.id)
        chunks = session.scalars(query).all()
        return schemas.Log(text="".join(chunk.text for chunk in chunks), cursor=chunks[-1].id if chunks else after)


@reading.get("/examples")
def get_examples() -> list[Example]:
    return list_examples()
