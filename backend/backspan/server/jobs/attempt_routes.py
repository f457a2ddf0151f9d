"""The routes through which a worker runs a job. `remote/worker_protocol.py` describes their order."""

from fastapi import Request, Response

from backspan.remote.worker_protocol import Claim, ClaimRequest, Heartbeat, HeartbeatReply, Result
from backspan.server.auth.access import needs, router_for
from backspan.server.jobs import attempts, results
from backspan.server.jobs.placement import jobs_for_worker
from backspan.server.runs.uploads import RAW_BODY
from backspan.server.web.bodies import takes
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import Created

router = router_for("workers")


@router.get("/queue", openapi_extra=needs("work"))
def list_queue(services: ServicesDep, worker_id: str) -> list[str]:
    """List the ids of the jobs that a registered worker can start now."""
    with services.database.read() as session:
        return jobs_for_worker(session, worker_id)


@router.post("/jobs/{job_id}/claim", openapi_extra=needs("work"))
def claim_job(services: ServicesDep, job_id: str, claim: ClaimRequest) -> Claim:
    return attempts.claim(services, job_id, claim.worker_id)


@router.get("/attempts/{token}/code", response_class=Response, openapi_extra=needs("work"))
def get_code(services: ServicesDep, token: str, base: bool = False) -> Response:
    """Return the job's archive, or with `base` that of its gate's base."""
    return Response(attempts.read_code(services, token, base), media_type="application/zip")


@router.post("/attempts/{token}/heartbeat", openapi_extra=needs("work") | takes(16 << 20))
def heartbeat(services: ServicesDep, token: str, beat: Heartbeat) -> HeartbeatReply:
    with services.database.write() as session:
        attempt = attempts.find_live_attempt(session, token)
        attempts.beat(session, services.settings, attempt, beat)
        return HeartbeatReply(cancel=attempt.job.cancel_requested)


@router.post("/attempts/{token}/run", status_code=202, openapi_extra=needs("work") | RAW_BODY)
async def upload_result(services: ServicesDep, request: Request, token: str, base: bool = False) -> Created:
    """Upload the job's run, or with `base` that of its base variant. Sending one again makes no second run."""
    return Created(id=await results.store_run(services, request, token, base))


@router.put("/attempts/{token}/bench", status_code=204, openapi_extra=needs("work"))
def put_bench(services: ServicesDep, token: str, bench: results.FiniteBench) -> None:
    results.store_bench(services, token, bench.root)


@router.post("/attempts/{token}/finish", status_code=204, openapi_extra=needs("work"))
def finish_attempt(services: ServicesDep, token: str, result: Result) -> None:
    with services.database.write() as session:
        attempts.finish(session, services.settings, attempts.find_live_attempt(session, token), result)
    services.jobs_changed.set()
