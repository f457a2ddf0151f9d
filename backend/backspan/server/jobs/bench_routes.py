"""The result of a job that is a bench."""

from fastapi import HTTPException
from pydantic import ConfigDict, RootModel
from pydantic_core import PydanticSerializationError

from backspan.bench.schema import Bench
from backspan.errors import InputError
from backspan.server.auth.access import needs, router_for
from backspan.server.jobs import attempts, lifecycle
from backspan.server.jobs.tables import BenchResult
from backspan.server.services import Shared

router = router_for("jobs")
worker_router = router_for("workers")


class FiniteBench(RootModel[Bench]):
    model_config = ConfigDict(allow_inf_nan=False)


@router.get("/jobs/{job_id}/bench", openapi_extra=needs("read"))
def get_bench(services: Shared, job_id: str) -> Bench:
    """The same document as `backspan bench --json` prints."""
    with services.database.read() as session:
        job = lifecycle.find_job(session, job_id)
        if stored := session.get(BenchResult, job_id):
            return FiniteBench.model_validate_json(stored.document).root
    if job.bench is None:
        raise HTTPException(404, "The job is not a bench.")
    raise HTTPException(404, "The job ended with no result." if job.finished_at else "The job has not ended.")


@worker_router.put("/attempts/{token}/bench", status_code=204, openapi_extra=needs("work"))
def put_bench(services: Shared, token: str, bench: FiniteBench) -> None:
    try:
        document = bench.model_dump_json()
    except PydanticSerializationError as error:
        raise InputError("The result holds text that is not valid Unicode.") from error
    with services.database.write() as session:
        job = attempts.find_live(session, token).job
        if job.bench is None:
            raise HTTPException(409, "The job is not a bench.")
        session.merge(BenchResult(job_id=job.id, document=document))
