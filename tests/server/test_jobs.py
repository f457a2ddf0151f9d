"""Jobs on the real local worker."""

import base64
import re

import pytest

from backspan import job_code
from support.commands import is_gone, until

# Prints its own id and that of a grandchild that has left its session and ignores SIGTERM.
SPAWNER = """
import os, subprocess, time
child = subprocess.check_output("trap '' TERM; setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True, text=True)
print("pids", os.getpid(), child.strip())
"""
SLEEPER = SPAWNER + "time.sleep(300)"


def pids_in_log(service, job_id, attempt=1):
    found = until(lambda: re.findall(r"pids (\d+) (\d+)", service.job_log(job_id))[attempt - 1 :], "the job's log")
    return [int(pid) for pid in found[0]]


def test_a_running_job_shows_its_log_and_cancelling_ends_all_its_processes(service):
    running, queued = service.submit(script=SLEEPER), service.submit(script=SLEEPER)
    pids = pids_in_log(service, running)
    assert not any(map(is_gone, pids))
    assert service.owner.post(f"/jobs/{queued}/cancel").json()["status"] == "cancelled"
    assert service.owner.post(f"/jobs/{running}/cancel").json()["cancel_requested"]
    assert service.ended_job(running)["status"] == "cancelled"
    assert all(map(is_gone, pids))
    assert service.ended_job(queued)["attempts"] == 0


def test_a_job_past_its_timeout_is_stopped(service):
    job = service.ended_job(service.submit(script=SLEEPER, timeout_s=3))
    assert (job["status"], job["error"]) == ("timed_out", "The job ran past its timeout of 3 s.")
    assert all(map(is_gone, pids_in_log(service, job["id"])))


def test_a_failing_script_shows_its_own_traceback_is_not_retried_and_leaves_no_process(service):
    job = service.ended_job(service.submit(script=SPAWNER + "def f():\n    return {}['layer']\nf()", name="failing"))
    assert (job["status"], job["attempts"], job["run_id"]) == ("failed", 1, None)
    assert job["error"] == "The script raised KeyError: 'layer'"
    assert re.findall(r'File "(.*)"', job["traceback"]) == ["train.py", "train.py"]
    assert all(map(is_gone, pids_in_log(service, job["id"])))
    assert [one["id"] for one in service.anyone.get("/jobs?status=failed&q=failing").json()["items"]] == [job["id"]]
    assert service.owner.post(f"/jobs/{job['id']}/cancel").status_code == 409


def test_the_values_of_variables_reach_the_script_but_no_reader(service):
    job_id = service.submit(script="import os; print(len(os.environ['KEY']))", env={"KEY": "hunter2"})
    job = service.ended_job(job_id)
    assert (job["env_names"], service.job_log(job_id)) == (["KEY"], "7\n")
    assert "hunter2" not in str(job)


def test_a_huge_binary_log_keeps_its_beginning_and_its_end(service):
    script = "import os\nos.write(1, b'first \\xff\\x00\\n')\nprint('x' * 5_000_000)\nprint('läst')"
    job_id = service.submit(script=script)
    service.ended_job(job_id)
    log = service.job_log(job_id)
    assert (log[:9], log[-5:], "characters were left out" in log) == ("first \ufffd\ufffd\n", "läst\n", True)
    assert len(log) < 2_200_000


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({}, "either `script` or `archive`"),
        ({"script": " "}, "empty"),
        ({"script": "pass", "target": "../up.py"}, "outside the job's folder"),
        ({"archive": base64.b64encode(job_code.single_file("/root.py", "")).decode()}, "outside the job's folder"),
        ({"archive": base64.b64encode(job_code.single_file("a.py", "")).decode()}, "do not include 'train.py'"),
        ({"archive": "bm90IGEgemlw"}, "not a readable zip"),
        ({"script": "pass", "env": {"A=B": "c"}}, "cannot hold '='"),
        ({"script": "pass", "args": ["\0"]}, "NUL"),
        ({"script": "pass", "timeout_s": 0}, "timeout_s"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(service, job, cause):
    reply = service.owner.post("/jobs", json=job)
    assert reply.status_code in (400, 422)
    assert cause in reply.json()["detail"]


def test_a_script_that_fails_late_keeps_its_run(service):
    script = (
        "import torch\nw = torch.ones(2, requires_grad=True)\nfor n in (3, 2, 1, 0): (w * (1 / n)).sum().backward()"
    )
    job = service.ended_job(service.submit(script=script))
    assert job["status"] == "failed"
    assert "failed after 3 steps" in service.anyone.get(f"/runs/{job['run_id']}/report").json()["warnings"][0]


def test_a_job_dies_with_its_worker_and_only_a_lost_worker_can_end_it(new_service):
    with new_service(lease_s=4, max_attempts=2) as service:
        worker = getattr(service, "worker", service)
        job_id = service.submit(script=SLEEPER, env={"KEY": "hunter2"})
        for attempt, end in enumerate((worker.kill, worker.stop, worker.kill), 1):
            pids = pids_in_log(service, job_id, attempt)
            end()
            until(lambda pids=pids: all(map(is_gone, pids)), "the job's processes to end")
            worker.start()
        assert service.ended_job(job_id)["error"] == "The worker stopped answering. That was the last of 3 attempts."
        assert "hunter2" not in str(service.sql("select * from jobs"))
    assert not [path for path in service.data_dir.glob("*.sqlite*") if b"hunter2" in path.read_bytes()]
