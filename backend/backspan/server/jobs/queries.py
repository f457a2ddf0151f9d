"""Reads jobs and their logs for the API."""

from collections.abc import Sequence

from sqlalchemy import BigInteger, literal, select
from sqlalchemy.orm import Session

from backspan.server.auth.rights import Caller
from backspan.server.jobs import schemas
from backspan.server.jobs.placement import place_queued_jobs
from backspan.server.jobs.secrets import mask_output
from backspan.server.jobs.tables import JobRecord, JobStatus, LogChunkRecord
from backspan.server.projects.lookup import is_in_project
from backspan.server.web.fields import Page
from backspan.server.web.listing import has_words, page_of


def list_jobs(
    session: Session,
    caller: Caller,
    *,
    words: str,
    project: str | None,
    statuses: list[JobStatus] | None,
    limit: int,
    offset: int,
) -> Page[schemas.Job]:
    query = select(JobRecord).where(
        has_words(words, JobRecord.name, JobRecord.target), caller.reads(JobRecord.project_id)
    )
    if project:
        query = query.where(is_in_project(session, JobRecord.project_id, project))
    if statuses:
        query = query.where(JobRecord.status.in_(statuses))
    jobs, total = page_of(session, query.order_by(JobRecord.created_at.desc(), JobRecord.id), limit, offset)
    return Page(items=describe_jobs(session, jobs), total=total, limit=limit, offset=offset)


def describe_jobs(session: Session, jobs: Sequence[JobRecord]) -> list[schemas.Job]:
    """Convert the jobs to replies, each queued one with the reason why it waits."""
    placements = place_queued_jobs(session) if any(job.status == "queued" for job in jobs) else {}
    return [schemas.Job.of(job, placements[job.id].reason if job.id in placements else None) for job in jobs]


def read_log(session: Session, job: JobRecord, after: int) -> schemas.Log:
    query = select(LogChunkRecord).where(
        LogChunkRecord.job_id == job.id, LogChunkRecord.id > literal(after, BigInteger)
    )
    chunks = session.scalars(query.order_by(LogChunkRecord.id)).all()
    # An earlier release stored its logs unmasked.
    text = mask_output(job, "".join(chunk.text for chunk in chunks))
    return schemas.Log(text=text, cursor=chunks[-1].id if chunks else after)
