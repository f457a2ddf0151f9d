"""Finds the code of a run and the way that it was started: from its job, or else from its run file."""

from dataclasses import dataclass, field
from typing import Any, get_args

from pydantic import ValidationError
from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from backspan.capture.options import StepOn, Target
from backspan.errors import InputError
from backspan.launch.repeats import target_of
from backspan.masking import MASK
from backspan.masking.blanks import Blanks
from backspan.masking.commands import mask_command
from backspan.remote.revision_jobs import GateSettings
from backspan.remote.worker_protocol import Capture
from backspan.server.auth.rights import Caller
from backspan.server.jobs import lifecycle
from backspan.server.jobs.schemas import NewJob
from backspan.server.jobs.tables import JobRecord
from backspan.server.rerun import stored
from backspan.server.rerun.run_file_code import is_plain, locate
from backspan.server.rerun.schemas import CodeFrom
from backspan.server.runs.report_store import load_sources, rank_numbers
from backspan.server.runs.tables import RankRecord, RunRecord
from backspan.server.services import Services
from backspan.server.storage.blobs import Blobs

# A rerun with no fixed number of pairs gets the timeout of this many.
USUAL_PAIRS = 3


@dataclass
class Original:
    """The code and settings of the run that a rerun starts from."""

    code_from: CodeFrom
    # A job that runs the original once. It has no code, variables, secrets or base variant.
    job: NewJob
    # None means pairs until the comparison is decided.
    repeats: int | None
    # The editable files' texts by path. A text is None if it must be read from the job's archive.
    files: dict[str, str | None]
    # Names the stored archive of the run's job.
    code_id: str | None = None
    env_names: list[str] = field(default_factory=list)
    # What earlier reruns changed in the job's code.
    edits: dict[str, str] = field(default_factory=dict)

    @property
    def command(self) -> list[str]:
        return Target.parse(self.job.target, self.job.args, is_module=self.job.is_module).command

    def text_of(self, blobs: Blobs, path: str) -> str:
        """Return a file's stored text. A job's code is kept as it was sent, so this may hold secrets."""
        if (text := self.files[path]) is not None:
            return text
        assert self.code_id is not None
        return stored.read_source(blobs, self.code_id, path)

    def filled(self, blobs: Blobs, blanks: Blanks) -> tuple[NewJob, dict[str, str]]:
        """Return the job and the texts of the masked files, with their secrets put back from `blanks`.

        The texts include those of files that cannot be edited, such as a configuration file in a restored job.
        """
        job = self.job.model_copy(update={"args": blanks.in_command(self.job.args)})
        job.git_url = job.git_url and blanks.in_word(job.git_url)
        masked = {path: text for path, text in self.files.items() if text and MASK in text}
        if self.code_from == "job" and self.code_id:
            for path, text in stored.masked_texts(blobs, self.code_id).items():
                if self.files.get(path) is None:
                    masked[path] = self.text_of(blobs, path) if path in self.files else text
        return job, {path: blanks.in_source(path, masked[path]) for path in sorted(masked)}


def find_original(services: Services, session: Session, caller: Caller, run: RunRecord) -> Original:
    """Return what a rerun of this run starts from. Raise InputError with the reason if there can be none."""
    ranks = rank_numbers(session, run)
    provenance = session.get_one(RankRecord, (run.id, ranks[0])).summary["provenance"]
    if provenance["command"] is None:
        raise InputError("A torch.profiler trace holds no code. Profile the script with `backspan submit`.")
    if len(ranks) > 1 or (run.world_size or 1) > 1:
        raise InputError("The run has several ranks, and a job profiles one process.")
    # Installed packages' files cannot be edited: a copy in the job's folder would either not be imported, or hide the
    # package.
    installed = set(provenance.get("installed_sources", ()))
    sources = {
        path: text for path, text in load_sources(session, run).items() if is_plain(path) and path not in installed
    }
    job = session.scalar(select(JobRecord).where(or_(JobRecord.run_id == run.id, JobRecord.base_run_id == run.id)))
    if job and not job.capture.get("keep_source", True):
        raise InputError("The run's job was submitted with `--no-source`, so its code is not given out or run again.")
    # A run can be moved to another project, whose members have no right to its job.
    if job and caller.may("read", job.project.name) and caller.may("submit", job.project.name):
        try:
            return _of_job(services, job, run, provenance, sources)
        except FileNotFoundError:
            pass
    return _of_run_file(run, provenance, sources)


def _of_job(
    services: Services, job: JobRecord, run: RunRecord, provenance: dict[str, Any], sources: dict[str, str]
) -> Original:
    is_base, against = job.base_run_id == run.id, job.capture.get("against")
    target = target_of(against) if is_base and against else Target.parse(job.target, job.args, is_module=job.is_module)
    edits = {}
    if job.is_rerun:
        both = stored.read_edits(services.blobs, job.id)
        edits = both.base if is_base else both.new
    if job.git_url and not provenance["git_commit"]:
        raise InputError("The run does not say which commit of its repository it ran.")
    code_id = lifecycle.code_id(job.id, is_base=is_base and job.against_rev is not None)
    files: dict[str, str | None] = (
        {**sources} if job.git_url else dict.fromkeys(stored.python_files(services.blobs, code_id, target.source))
    )
    has_variants = against or job.is_rerun or job.gate or job.bisect
    repeats = job.capture.get("repeats")
    processes = 2 * (repeats or USUAL_PAIRS) if has_variants else repeats or 1
    like = NewJob.like(job)
    pairing = like.gate or like.bisect
    own = _job_for(run, target)
    again = like.model_copy(
        update={
            **{name: getattr(own, name) for name in own.model_fields_set},
            # Use the run's commit, since its branch may have moved on.
            "git_revision": provenance["git_commit"] if job.git_url else None,
            # An edit is measured as the original was, but no limit makes its job fail.
            "gate": pairing and GateSettings(time_budget_s=pairing.time_budget_s, together=pairing.together),
            "bisect": None,
            "timeout_s": job.timeout_s / processes,
            "capture": Capture.model_validate(job.capture | {"against": None}),
        }
    )
    repeats = repeats if has_variants or (repeats or 0) >= USUAL_PAIRS else None
    return Original("git" if job.git_url else "job", again, repeats, files | edits, code_id, sorted(job.env), edits)


def _of_run_file(run: RunRecord, provenance: dict[str, Any], sources: dict[str, str]) -> Original:
    if not sources:
        raise InputError("The run holds none of your source files. Profile the script with `backspan submit`.")
    target, files = locate(provenance["command"], sources)
    job = _job_for(run, target)
    # With no seed the gradients could not be compared.
    job.capture.seed = provenance.get("seed") or 0
    if provenance.get("step_on") in get_args(StepOn):
        job.capture.step_on = provenance["step_on"]
    job.capture.compiled_lines = provenance.get("compiled_lines", False)
    job.capture.packages = provenance.get("packages")
    return Original("run_file", job, None, {**files})


def _job_for(run: RunRecord, target: Target) -> NewJob:
    """Build the rerun's job, in the project that the run is in now."""
    try:
        return NewJob(
            target=target.text,
            is_module=target.kind == "module",
            args=mask_command(target.args),
            project=run.project.name,
            # The edit is other code, so it gets its own name and stays out of the original's series.
            name=f"{(run.name or 'unnamed').removesuffix(' (base)').removesuffix('-edited')[:180]}-edited",
            notes=f"A rerun of run {run.id}.",
            tags=[tag.name for tag in run.tags],
            git_commit=run.git_commit,
            git_branch=run.git_branch,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"A job cannot take the run's {problem['loc'][0]}: {problem['msg']}.") from error
