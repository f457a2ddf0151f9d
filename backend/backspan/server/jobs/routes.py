"""Routes to submit, follow and cancel jobs."""

from typing import Annotated

from fastapi import Query

from backspan.bench.schema import Bench
from backspan.packaged.examples import Example, list_examples
from backspan.remote.job_code import MAX_CODE_BYTES
from backspan.server.auth.access import CallerDep, allowed_project, check_owned, needs, router_for
from backspan.server.jobs import bisects, lifecycle, queries, results, schemas
from backspan.server.jobs.tables import JobStatus
from backspan.server.runs.tables import RunRecord
from backspan.server.web.bodies import takes
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import Limit, Offset, Page

router = router_for("jobs")


# The limit allows for the archive's base64 encoding.
@router.post("/jobs", status_code=202, openapi_extra=needs("submit") | takes(MAX_CODE_BYTES * 3 // 2))
def submit_job(services: ServicesDep, caller: CallerDep, new: schemas.NewJob) -> schemas.Job:
    """Queue a script for a worker. This runs code, so it always needs a token or a login."""
    new.project = allowed_project(
        services, caller, "submit", new.project if "project" in new.model_fields_set else None
    )
    job = lifecycle.submit(services, new, caller.name)
    with services.database.read() as session:
        return queries.describe_jobs(session, [job])[0]


@router.get("/runs/{run_id}/bisect", openapi_extra=needs("submit"))
def plan_bisect(services: ServicesDep, caller: CallerDep, run_id: str, good_run_id: str) -> bisects.BisectOffer:
    """Return what a bisect between a fast run and this slow one needs, or why there can be none."""
    check_owned(services, caller, RunRecord, good_run_id, "submit")
    return bisects.make_offer(services, caller, good_run_id, run_id)


@router.post("/runs/{run_id}/bisect", status_code=202, openapi_extra=needs("submit"))
def submit_bisect(services: ServicesDep, caller: CallerDep, run_id: str, new: bisects.NewBisect) -> schemas.Job:
    """Queue a job that finds the first slow commit, with the repository and the options of this run's job."""
    check_owned(services, caller, RunRecord, new.good_run_id, "submit")
    job = bisects.submit(services, caller, run_id, new)
    with services.database.read() as session:
        return queries.describe_jobs(session, [job])[0]


@router.post("/jobs/{job_id}/cancel", openapi_extra=needs("submit"))
def cancel_job(services: ServicesDep, job_id: str) -> schemas.Job:
    with services.database.write() as session:
        lifecycle.cancel(job := lifecycle.find_job(session, job_id))
    return schemas.Job.of(job)


@router.delete("/jobs/{job_id}", status_code=204, openapi_extra=needs("submit"))
def delete_job(services: ServicesDep, job_id: str) -> None:
    """Remove an ended job with its code and log. Its run stays."""
    lifecycle.delete(services, job_id)


@router.get("/jobs", openapi_extra=needs("read"))
def list_jobs(
    services: ServicesDep,
    caller: CallerDep,
    q: Annotated[str, Query(max_length=200, description="Words in the name or target.")] = "",
    project: str | None = None,
    status: Annotated[list[JobStatus] | None, Query()] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Page[schemas.Job]:
    """List jobs, newest first."""
    with services.database.read() as session:
        return queries.list_jobs(session, caller, words=q, project=project, statuses=status, limit=limit, offset=offset)


@router.get("/jobs/{job_id}", openapi_extra=needs("read", "submit"))
def get_job(services: ServicesDep, job_id: str) -> schemas.Job:
    with services.database.read() as session:
        return queries.describe_jobs(session, [lifecycle.find_job(session, job_id)])[0]


@router.get("/jobs/{job_id}/log", openapi_extra=needs("read", "submit"))
def get_log(services: ServicesDep, job_id: str, after: Annotated[int, Query(ge=0, lt=2**63)] = 0) -> schemas.Log:
    """Return the script's standard output and error."""
    with services.database.read() as session:
        return queries.read_log(session, lifecycle.find_job(session, job_id), after)


@router.get("/jobs/{job_id}/bench", openapi_extra=needs("read"))
def get_bench(services: ServicesDep, job_id: str) -> Bench:
    """Return a bench's result, which is the document that `backspan bench --json` prints."""
    return results.load_bench(services, job_id)


@router.get("/examples", openapi_extra=needs("read", "submit"))
def get_examples() -> list[Example]:
    return list_examples()
