"""No option of a job is lost on its way from the command line to a worker, or in a rerun.

A new option fails these tests until it is given a value here, and then until it is carried.
"""

import dataclasses
import inspect
import shlex

import pytest

from backspan.capture.options import COMPILED_LINES_VARIABLES, Options
from backspan.cli.commands.submit import submit
from backspan.remote.worker_protocol import Capture, Claim
from backspan.server.jobs.schemas import CODE_FIELDS, NewJob
from support.commands import backspan
from support.jobs import claim_job

# For each parameter of `backspan submit`, a value that is not its default.
GIVEN = {
    "env": "--env MODE=fast",
    "timeout": "--timeout 240",
    "project": "--project options",
    "name": "--name every",
    "tags": "--tag nightly",
    "notes": "--notes noted",
    "seed": "--seed 7",
    "warmup": "--warmup 1",
    "baseline": "--baseline 2",
    "steps": "--steps 3",
    "detail": "--detail 1",
    "step_on": "--step-on backward",
    "recording": "--recording light",
    "patience": "--patience 90",
    "repeats": "--repeats 4",
    "against": "--against 'train.py --old'",
    "time_budget": "--time-budget 100",
    "together": "--apart",
    "packages": "--package timm",
    "checkpoint": "--checkpoint model.a,model.b",
    "compiled_lines": "--compiled-lines",
    "run_exit_handlers": "--run-exit-handlers",
    "pool": "--pool options",
    "gpus": "--gpus 0",
    "python": "--python /opt/python",
    "script": "train.py",
    "args": "--lr 1",
}
OF_THE_COMMAND = {"wait", "as_json", "brief", "by", "top", "server", "token", "markdown"}
OF_THE_CODE = {"is_module", "folder", "include", "git", "revision"}
OF_A_BENCH = {"bench", "sweep", "skip", "budget", "memory"}
# A rerun's base is its original, and it has no limit. tests/jobs/test_gate_jobs.py follows these to the worker.
OF_A_GATE = {"against_rev", "fail_slower", "fail_gradients", "fail_memory", "allow_undecided"}
# The first contradicts `--seed`, and a job with the second cannot be rerun.
LEFT_OUT = {"no_seed", "no_source"}
# A setting of the machine.
NOT_THE_USERS = {"retake_s"}


def test_every_option_is_accounted_for():
    assert set(inspect.signature(submit).parameters) == {
        *GIVEN,
        *OF_THE_COMMAND,
        *OF_THE_CODE,
        *OF_A_BENCH,
        *OF_A_GATE,
        *LEFT_OUT,
    }
    assert {field.name for field in dataclasses.fields(Options)} - Capture.model_fields.keys() == NOT_THE_USERS


def claimed(service, job_id):
    worker = service.client(service.new_token("worker"))
    return worker, claim_job(worker, job_id, "options")


@pytest.mark.slow
def test_a_rerun_and_its_rerun_keep_every_option(service, run_file, tmp_path):
    (tmp_path / "train.py").write_text("pass")
    done = backspan("submit", "--server", service.url, *shlex.split(" ".join(GIVEN.values())), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    worker, first = claimed(service, done.stdout.strip().rpartition("/")[2])
    defaults = Capture().model_dump()
    assert [name for name, value in first["capture"].items() if value == defaults[name]] == ["keep_source"]
    assert (first["gate"]["time_budget_s"], first["gate"]["together"]) == (100, False)
    assert first["env"] == {"MODE": "fast"}

    claim = first
    for _ in range(2):
        run_id = worker.post(f"/attempts/{claim['attempt']}/run", content=run_file.read_bytes()).json()["id"]
        run = service.settled_run(run_id)
        assert (run["project"], run["tags"]) == ("options", ["nightly"])
        worker.post(f"/attempts/{claim['attempt']}/finish", json={"status": "succeeded"})
        job = service.owner.post(f"/runs/{run_id}/rerun", json={"files": {}, "env": first["env"]}).json()
        worker, claim = claimed(service, job["id"])
        # The original takes the place of the base variant.
        own = {"attempt": claim["attempt"], "is_rerun": True, "capture": first["capture"] | {"against": None}}
        assert claim == first | own
    worker.post(f"/attempts/{claim['attempt']}/finish", json={"status": "succeeded"})


def test_every_field_of_a_request_reaches_the_worker_or_describes_the_run():
    described = {"project", "name", "tags", "notes", "git_commit", "git_branch"}
    assert NewJob.model_fields.keys() - Claim.model_fields.keys() == {*CODE_FIELDS, "pool", *described}


@pytest.mark.slow
def test_compiled_lines_sets_inductors_variables_in_the_script(service):
    script = f"import os\nraise SystemExit(str({{name: os.environ[name] for name in {[*COMPILED_LINES_VARIABLES]}}}))"
    job = service.ended_job(service.submit(script=script, capture={"compiled_lines": True}))
    assert (job["error"], job["env_names"]) == (f"The script exited: {COMPILED_LINES_VARIABLES}", [])
