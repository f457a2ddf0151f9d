"""Stores what an attempt produced: its runs, or the result of its bench."""

from dataclasses import replace

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ConfigDict, RootModel
from pydantic_core import PydanticSerializationError
from sqlalchemy.orm import Session

from backspan.bench.schema import Bench, Skipped
from backspan.errors import InputError
from backspan.server.errors import ConflictError, NotFoundError
from backspan.server.jobs import attempts, lifecycle
from backspan.server.jobs.secrets import mask_output
from backspan.server.jobs.tables import BenchResultRecord, JobRecord
from backspan.server.runs.schemas import NewRun
from backspan.server.runs.tables import RunRecord
from backspan.server.runs.uploads import receive_run
from backspan.server.services import Services


class FiniteBench(RootModel[Bench]):
    model_config = ConfigDict(allow_inf_nan=False)


async def store_run(services: Services, request: Request, token: str, is_base: bool) -> str:
    """Store the request's body as the job's run, or as its base's, and return the run's id."""

    def attach(session: Session, run: RunRecord) -> None:
        setattr(attempts.find_live_attempt(session, token).job, "base_run_id" if is_base else "run_id", run.id)

    job = await run_in_threadpool(attempts.job_of, services, token)
    commit, branch = job.git_commit, job.git_branch
    if is_base and (job.against_rev or job.bisect):
        # A checkout's run knows its own commit.
        commit, branch = None if job.git_url else job.against_rev, None
    new = NewRun(
        project=job.project.name,
        # The base is other code, so it gets its own name and stays out of the job's series.
        name=f"{job.name[:190]} (base)" if is_base else job.name,
        tag=job.tags,
        notes=job.notes,
        git_commit=commit,
        git_branch=branch,
    )
    # Two variants can be compared only if one attempt ran them in turns, so each attempt has its own keys.
    has_variants = job.capture.get("against") or job.is_rerun or job.gate or job.bisect
    attempt = f":{job.attempts}" if has_variants and job.attempts > 1 else ""
    return await receive_run(services, request, new, f"job:{job.id}{':base' * is_base}{attempt}", attach)


def store_bench(services: Services, token: str, bench: Bench) -> None:
    with services.database.write() as session:
        job = attempts.find_live_attempt(session, token).job
        if job.bench is None:
            raise ConflictError("The job is not a bench.")
        try:
            document = FiniteBench.model_construct(_masked(job, bench)).model_dump_json()
        except PydanticSerializationError as error:
            raise InputError("The result holds text that is not valid Unicode.") from error
        session.merge(BenchResultRecord(job_id=job.id, document=document))


def load_bench(services: Services, job_id: str) -> Bench:
    with services.database.read() as session:
        job = lifecycle.find_job(session, job_id)
        if stored := session.get(BenchResultRecord, job_id):
            return _masked(job, FiniteBench.model_validate_json(stored.document).root)
    if job.bench is None:
        raise NotFoundError("The job is not a bench.")
    raise NotFoundError("The job ended with no result." if job.finished_at else "The job has not ended.")


def _masked(job: JobRecord, bench: Bench) -> Bench:
    """Mask the reasons for a skipped strategy or a stopped sweep, which may quote the script's exception."""
    strategies = [
        replace(one, skipped=mask_output(job, one.skipped)) if isinstance(one, Skipped) else one
        for one in bench.strategies
    ]
    sweep = bench.sweep
    sweep = replace(sweep, stopped=mask_output(job, sweep.stopped)) if sweep and sweep.stopped else sweep
    return replace(bench, strategies=strategies, sweep=sweep)
