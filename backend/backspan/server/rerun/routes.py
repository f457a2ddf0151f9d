"""Routes to edit a run's code and run it again, and to submit a job again."""

from backspan.remote.edits import Edits
from backspan.server.auth.access import CallerDep, needs, router_for
from backspan.server.jobs import attempts
from backspan.server.jobs.schemas import Job
from backspan.server.rerun import planning, resubmission, schemas, submission
from backspan.server.runs.schemas import SourceFile
from backspan.server.web.bodies import MAX_TEXT_BYTES, takes
from backspan.server.web.dependencies import ServicesDep

router = router_for("reruns")
worker_router = router_for("workers")


@router.get("/runs/{run_id}/rerun", openapi_extra=needs("submit"))
def plan_rerun(services: ServicesDep, caller: CallerDep, run_id: str) -> schemas.Offer:
    """Return what a rerun would run, or why there can be none. All rerun routes also need `read`."""
    return planning.make_offer(services, caller, run_id)


@router.get("/runs/{run_id}/rerun/file", openapi_extra=needs("submit"))
def get_rerun_file(services: ServicesDep, caller: CallerDep, run_id: str, path: str) -> SourceFile:
    """Return one of the plan's files as the run had it, with secrets masked.

    A masked line that the edit leaves unchanged runs with its secret.
    """
    original = planning.load_original(services, caller, run_id)
    return SourceFile(path=path, text=planning.masked_text(services, original, path))


@router.post("/runs/{run_id}/rerun", status_code=202, openapi_extra=needs("submit") | takes(MAX_TEXT_BYTES))
def submit_rerun(services: ServicesDep, caller: CallerDep, run_id: str, new: schemas.NewRerun) -> Job:
    """Queue a job that runs the edit and the original in turns. Compare its `run_id` against its `base_run_id`."""
    return Job.of(submission.submit(services, planning.load_original(services, caller, run_id), new, caller.name))


@router.get("/jobs/{job_id}/resubmit", openapi_extra=needs("submit"))
def plan_resubmission(services: ServicesDep, caller: CallerDep, job_id: str) -> schemas.JobOffer:
    """Return an ended job's script and what submitting it again needs, or why that cannot be done."""
    return resubmission.make_offer(services, caller, job_id)


@router.post("/jobs/{job_id}/resubmit", status_code=202, openapi_extra=needs("submit") | takes(MAX_TEXT_BYTES))
def resubmit_job(services: ServicesDep, caller: CallerDep, job_id: str, new: schemas.Resubmission) -> Job:
    """Queue a new job with this job's code and options."""
    return Job.of(resubmission.submit(services, caller, job_id, new))


@worker_router.get("/attempts/{token}/edits", openapi_extra=needs("work"))
def get_edits(services: ServicesDep, token: str) -> Edits:
    return submission.edits_of(services, attempts.job_of(services, token))
