"""The routes that workers use."""

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.server.auth.access import router_for, worker
from backspan.server.fields import Created
from backspan.server.jobs import attempts, schemas
from backspan.server.jobs.tables import Job
from backspan.server.runs.schemas import NewRun
from backspan.server.runs.tables import Run
from backspan.server.runs.uploads import RAW_BODY, receive_run
from backspan.server.services import Services, Shared

router = router_for(worker, "workers")


def _job_of(services: Services, token: str) -> Job:
    with services.database.read() as session:
        return attempts.find_live(session, token).job


@router.get("/queue")
def list_queue(services: Shared) -> list[str]:
    """The ids of the jobs that have waited longest."""
    with services.database.read() as session:
        return list(session.scalars(select(Job.id).where(Job.status == "queued").order_by(Job.created_at).limit(20)))


@router.post("/jobs/{job_id}/claim")
def claim_job(services: Shared, job_id: str, claim: schemas.ClaimRequest) -> schemas.Claim:
    with services.database.write() as session:
        attempt = attempts.claim(session, services.settings, job_id, claim.worker)
    lease = {"attempt": attempt.token, "lease_s": services.settings.lease_s}
    return schemas.Claim.model_validate(
        {name: getattr(attempt.job, name) for name in schemas.Claim.model_fields.keys() - lease} | lease
    )


@router.get("/attempts/{token}/code", response_class=FileResponse)
def get_code(services: Shared, token: str) -> FileResponse:
    return FileResponse(services.blobs.job_code(_job_of(services, token).id), media_type="application/zip")


@router.post("/attempts/{token}/heartbeat")
def heartbeat(services: Shared, token: str, beat: schemas.Heartbeat) -> schemas.HeartbeatReply:
    with services.database.write() as session:
        attempt = attempts.find_live(session, token)
        attempts.beat(session, services.settings, attempt, beat)
        return schemas.HeartbeatReply(cancel=attempt.job.cancel_requested)


@router.post("/attempts/{token}/run", status_code=202, openapi_extra=RAW_BODY)
async def upload_result(services: Shared, request: Request, token: str, base: bool = False) -> Created:
    """A job has one run, and one more if it runs against a base, however often they are sent."""

    def attach(session: Session, run: Run) -> None:
        setattr(attempts.find_live(session, token).job, "base_run_id" if base else "run_id", run.id)

    job = await run_in_threadpool(_job_of, services, token)
    new = NewRun(
        project=job.project.name,
        # Other code must not join the series.
        name=f"{job.name[:190]} (base)" if base else job.name,
        tag=job.tags,
        notes=job.notes,
        git_commit=job.git_commit,
        git_branch=job.git_branch,
    )
    return Created(id=await receive_run(services, request, new, f"job:{job.id}{':base' * base}", attach))


@router.post("/attempts/{token}/finish", status_code=204)
def finish_attempt(services: Shared, token: str, result: schemas.Result) -> None:
    with services.database.write() as session:
        attempts.finish(session, services.settings, attempts.find_live(session, token), result)
