"""Turns a fast and a slow run into a job that bisects the commits between them."""

import re
from dataclasses import dataclass

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.masking.blanks import MOST_BLANKS, Blanks
from backspan.remote.fields import Input, Name, Text
from backspan.remote.revision_jobs import BisectSettings
from backspan.server.auth.rights import Caller
from backspan.server.jobs import lifecycle
from backspan.server.jobs.schemas import BISECT_FACTOR, LONGEST_TIMEOUT_S, NewJob, Variables
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects.tables import ProjectRecord
from backspan.server.runs.lookup import find_ready_run
from backspan.server.runs.report_store import rank_numbers
from backspan.server.runs.tables import RankRecord, RunRecord
from backspan.server.services import Services


class BisectPlan(BaseModel):
    env_names: list[str] = Field(description="The variables that the run's job set. Their values are not kept.")
    secrets: list[str] = Field(description="What was masked in the command or the URL. Each needs a value.")
    job_id: str | None = Field(description="A job that is bisecting these commits, or has done so.")


class BisectOffer(BaseModel):
    plan: BisectPlan | None = None
    obstacle: str | None = Field(default=None, description="Why there is no plan.")


class NewBisect(Input):
    good_run_id: Name
    env: Variables = Field(default_factory=dict)
    secrets: dict[str, Text] = Field(default_factory=dict, max_length=MOST_BLANKS)


@dataclass(frozen=True)
class _Draft:
    """The job, still without its variables and secrets."""

    job: NewJob
    env_names: list[str]

    def filled(self, blanks: Blanks) -> NewJob:
        args, url = blanks.in_command(self.job.args), blanks.in_word(self.job.git_url or "")
        return self.job.model_copy(update={"args": args, "git_url": url})


def make_offer(services: Services, caller: Caller, good_id: str, bad_id: str) -> BisectOffer:
    with services.database.read() as session:
        try:
            draft = _draft(session, caller, good_id, bad_id)
            draft.filled(blanks := Blanks())
        except InputError as error:
            return BisectOffer(obstacle=str(error))
        earlier = _earlier_bisect(session, draft.job)
    return BisectOffer(plan=BisectPlan(env_names=draft.env_names, secrets=blanks.labels, job_id=earlier))


def submit(services: Services, caller: Caller, bad_id: str, new: NewBisect) -> JobRecord:
    with services.database.read() as session:
        draft = _draft(session, caller, new.good_run_id, bad_id)
    job = draft.filled(Blanks(new.secrets)).model_copy(update={"env": new.env})
    return lifecycle.submit(services, job, caller.name)


def _draft(session: Session, caller: Caller, good_id: str, bad_id: str) -> _Draft:
    good, bad = find_ready_run(session, good_id), find_ready_run(session, bad_id)
    job = session.scalar(select(JobRecord).where(JobRecord.run_id == bad.id))
    # A run can be moved to another project, whose members have no right to its job.
    if not (job and job.git_url and caller.may("submit", job.project.name)):
        raise InputError("The slow run did not come from a job with a git URL. Use `backspan bisect` in a clone.")
    if job.is_rerun:
        raise InputError("The slow run is of an edit, which no commit holds.")
    good_commit, bad_commit = _commit_of(session, good), _commit_of(session, bad)
    if good_commit == bad_commit:
        raise InputError(f"Both runs are of the commit {bad_commit[:8]}, so no commit made the difference.")
    like = NewJob.like(job)
    own = {
        "project": bad.project.name,
        # Its runs are of old commits, so they get their own name and stay out of the series.
        "name": f"{(bad.name or job.name)[:180]}-bisect",
        "notes": f"A bisect between the runs {good.id} and {bad.id}.",
        "git_revision": bad_commit,
        "git_commit": None,
        "git_branch": None,
        "gate": None,
        "bisect": BisectSettings(good=good_commit, together=like.gate.together if like.gate else True),
        "capture": like.capture.model_copy(update={"against": None, "repeats": None}),
        "timeout_s": min(job.timeout_s * BISECT_FACTOR, LONGEST_TIMEOUT_S),
    }
    return _Draft(like.model_copy(update=own), sorted(job.env))


def _commit_of(session: Session, run: RunRecord) -> str:
    """Prefer the commit that the capture saw to the run's label, which is any text."""
    summary = session.get_one(RankRecord, (run.id, rank_numbers(session, run)[0])).summary
    commit = summary["provenance"]["git_commit"] or run.git_commit or ""
    if not re.fullmatch("[0-9a-fA-F]{4,64}", commit):
        raise InputError(f"The run {run.id} does not say which commit it ran.")
    return commit.lower()


def _earlier_bisect(session: Session, new: NewJob) -> str | None:
    alike = select(JobRecord).where(
        JobRecord.project.has(ProjectRecord.name == new.project),
        JobRecord.name == new.name,
        JobRecord.git_revision == new.git_revision,
        JobRecord.status.in_(["queued", "running", "succeeded"]),
    )
    jobs = session.scalars(alike.order_by(JobRecord.created_at.desc()))
    return next((job.id for job in jobs if job.bisect and BisectSettings(**job.bisect) == new.bisect), None)
