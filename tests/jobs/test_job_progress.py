"""A job's progress, from the capture's folder to those who wait for the job."""

import sys
import time
from typing import get_args

import pytest

from backspan.capture.progress import Progress, StageName
from backspan.cli.job_status import StatusLine
from backspan.remote.job_progress import JobProgress
from backspan_worker.comparing_files import State
from backspan_worker.tracking import PlannedProcesses, Tracker
from support.commands import until
from support.jobs import claim_job
from support.warm import warm_python


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def test_the_time_left_covers_the_processes_to_come(tmp_path):
    clock = Clock()
    processes = PlannedProcesses(tmp_path, 4, clock)
    processes.next_starts()
    assert processes.progress().sentence() == "Process 1 of 4: starting the script."
    clock.now += 4
    Progress("profiled", 2, 5, ends_at=clock.now + 6).write(tmp_path)
    assert processes.progress().sentence() == "Process 1 of 4: profiling, step 2 of 5. About 36 s left."
    clock.now += 6
    processes.next_starts()
    assert (processes.progress().stage, processes.progress().left_s) == ("starting", 30)
    Progress("warm-up", 1, 3, ends_at=clock.now + 100).write(tmp_path)
    assert processes.progress().left_s == 100 + 2 * 10
    clock.now += 200
    assert processes.progress().left_s == 2 * 10


def test_of_two_variants_the_one_that_is_not_waiting_is_shown_with_the_time_budget(tmp_path):
    running = {tmp_path / side: f"pair 2, {side}" for side in ("BASE", "NEW")}
    for folder, progress in zip(running, (Progress("waiting"), Progress("profiled", 6, 5)), strict=True):
        folder.mkdir()
        progress.write(folder)
    State(running=running, ends_at=time.time() + 600, is_limit=True).write(tmp_path)
    sentence = State.read(tmp_path).progress().sentence()
    assert sentence == "Pair 2, NEW: profiling, step 6. The time budget has 10 min left."


@pytest.mark.parametrize("stage", get_args(StageName))
def test_a_single_process_names_only_its_stage(tmp_path, stage):
    (processes := PlannedProcesses(tmp_path, 1)).next_starts()
    Progress(stage).write(tmp_path)
    assert processes.progress() == JobProgress(stage=stage)
    assert "Process" not in processes.progress().sentence()


@pytest.mark.parametrize("fields", [{"stage": "<b>"}, {"step": -1}, {"ends_at": "soon"}, {"ends_at": float("inf")}])
def test_progress_that_a_script_has_spoiled_is_unknown(tmp_path, fields):
    (processes := PlannedProcesses(tmp_path, 1)).next_starts()
    (tracker := Tracker()).follow(processes.progress)
    Progress(**{"stage": "profiled"} | fields).write(tmp_path)
    assert tracker.read() is None


def running(**fields):
    progress = JobProgress(**fields)
    return {"waiting": None, "progress": progress.model_dump(), "progress_text": progress.sentence()}


@pytest.mark.parametrize(
    ("is_terminal", "shown"),
    [
        (False, "Profiling, step 1.\nloss 3\nTracing lines.\n"),
        (True, "|Profiling, step 1.|loss 3\n|Profiling, step 2.||Tracing lines.|"),
    ],
)
def test_waiting_rewrites_one_line_in_a_terminal_and_logs_each_stage_elsewhere(capsys, monkeypatch, is_terminal, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with StatusLine() as status:
        status.show(running(stage="profiled", step=1), "")
        status.show(running(stage="profiled", step=2), "loss 3\n")
        status.show(running(stage="detail"), "")
    assert capsys.readouterr().err.replace("\r\x1b[K", "|") == shown


@pytest.mark.slow
def test_a_job_that_is_handed_back_has_no_progress(service):
    worker, job_id = service.client(service.new_token("worker")), service.submit(script="pass", pool="progress")
    attempt = f"/attempts/{claim_job(worker, job_id, 'progress')['attempt']}"
    worker.post(f"{attempt}/heartbeat", json={"progress": {"stage": "detail", "left_s": 200}}).raise_for_status()
    assert service.owner.get(f"/jobs/{job_id}").json()["progress_text"] == "Tracing lines. About 3 min left."
    worker.post(f"{attempt}/finish", json={"status": "returned"})
    job = service.owner.get(f"/jobs/{job_id}").json()
    assert (job["status"], job["progress"], job["progress_text"]) == ("queued", None, None)


@pytest.mark.slow
def test_a_running_job_says_which_process_runs(service):
    job_id = service.submit(script="import time; time.sleep(300)", capture={"repeats": 2})
    wanted = "Process 1 of 2: starting the script."
    until(lambda: service.owner.get(f"/jobs/{job_id}").json()["progress_text"] == wanted, wanted)


@pytest.mark.slow
def test_a_job_of_several_ranks_shows_the_step_of_the_lowest(service):
    script = """
import itertools, os, time, torch

def train(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    weights = torch.ones(2, requires_grad=True)
    for step in itertools.count(1):
        time.sleep(300 if step == 6 + 2 * rank else 0.3)
        weights.sum().backward()

torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""
    job_id = service.submit(script=script, python=warm_python(), capture={"warmup": 20})
    wanted = "Warming up, step 6 of 20."
    until(lambda: (service.owner.get(f"/jobs/{job_id}").json()["progress_text"] or "").startswith(wanted), wanted)
