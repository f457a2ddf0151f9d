"""Reruns on the real local worker. An edit that exits before it imports torch shows cheaply what a job was given."""

import base64
import io
import subprocess
import sys
import zipfile

import pytest

from support.pictures import TRAINING as PICTURE
from support.pictures import trace_of

MAIN = """\
import torch
from kit.model import loss
w = torch.ones(4, requires_grad=True)
while True: loss(w).exp().backward()
"""
MODEL = "def loss(w):\n    return (w * 2).sum()\n"
QUICK = {"warmup": 1, "baseline": 2, "steps": 2, "detail": 1}


def plan_of(client, run_id):
    return client.get(f"/runs/{run_id}/rerun").json()["plan"]


def text_of(client, run_id, path):
    return client.get(f"/runs/{run_id}/rerun/file", params={"path": path}).json()["text"]


def rerun(service, run_id, files, **more):
    reply = service.owner.post(f"/runs/{run_id}/rerun", json={"files": files, **more})
    assert reply.status_code == 202, reply.text
    return service.ended_job(reply.json()["id"])


def test_a_git_job_reruns_its_own_commit_in_turns_and_the_rerun_can_be_edited_again(service, tmp_path):
    def commit(files):
        for name, text in files.items():
            (tmp_path / "kit" / name).write_text(text)
        for args in (["init"], ["add", "."], ["commit", "--message=change"]):
            identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
            subprocess.run(["git", *identity, *args], cwd=tmp_path, check=True, capture_output=True)

    (tmp_path / "kit").mkdir()
    commit({"main.py": MAIN, "model.py": MODEL})
    settings = {"target": "kit.main", "is_module": True, "args": ["--x", "a b"], "python": sys.executable, "gpus": 0}
    first = service.ended_job(service.submit(git_url=f"file://{tmp_path}", capture=QUICK, timeout_s=100, **settings))
    commit({"main.py": "raise SystemExit('a later commit')"})

    # Of the same size, so that only its time tells Python that the other variant's bytecode is stale.
    tripled = MODEL.replace("2", "3")
    job = rerun(service, first["run_id"], {"kit/model.py": tripled}, repeats=1)
    assert (job["status"], job["name"], job["timeout_s"]) == ("succeeded", "kit.main-edited", 200)
    assert {name: job[name] for name in settings} == settings
    assert service.owner.get(f"/runs/{job['run_id']}/report").json()["steps"]["count"] == QUICK["steps"]
    comparison = service.owner.get("/compare", params={"base": job["base_run_id"], "new": job["run_id"]}).json()
    assert comparison["gradients"] == "differ"
    assert {(row["base_file"], row["base_line"], row["file"], row["line"]) for row in comparison["lines"]} >= {
        ("kit/model.py", 2, "kit/model.py", 2)
    }
    assert text_of(service.owner, job["run_id"], "kit/model.py") == tripled
    assert text_of(service.owner, job["base_run_id"], "kit/model.py") == MODEL

    again = rerun(service, job["run_id"], {"kit/main.py": "raise SystemExit(open('kit/model.py').read())"})
    assert (again["name"], again["timeout_s"], again["base_run_id"]) == ("kit.main-edited", 200, None)
    assert again["error"] == f"The script exited: {tripled}"


@pytest.fixture(scope="module")
def folder_job(service, run_file):
    """A job with a folder, whose worker sends a capture that is already made."""
    files = {"new.py": "", "old.py": "", "lib/café.py": "# coding: latin-1\r\nNAME = 'é'\r\n", "keys.txt": "hush"}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text.encode("latin-1"))
    job = {"archive": base64.b64encode(buffer.getvalue()).decode(), "target": "new.py:make", "env": {"KEY": "hunter2"}}
    job_id = service.submit(**job, project="reruns", pool="elsewhere", capture={"against": "old.py --slow"})
    worker = service.client(service.new_token("worker"))
    attempt = worker.post(f"/jobs/{job_id}/claim", json={"worker": "test"}).json()["attempt"]
    for base in (True, False):
        reply = worker.post(f"/attempts/{attempt}/run", params={"base": base}, content=run_file.read_bytes())
        service.settled_run(reply.json()["id"])
    worker.post(f"/attempts/{attempt}/finish", json={"status": "succeeded"})
    return service.ended_job(job_id)


def test_a_folder_reruns_whole_in_its_encodings_with_the_variables_that_are_given_again(service, folder_job):
    run_id = folder_job["run_id"]
    plan = plan_of(service.owner, run_id)
    assert plan["files"] == ["lib/café.py", "new.py", "old.py"]
    assert (plan["command"], plan["pool"], plan["env_names"]) == (["new.py:make"], "elsewhere", ["KEY"])
    assert plan_of(service.owner, folder_job["base_run_id"])["command"] == ["old.py", "--slow"]
    files = {
        "lib/café.py": text_of(service.owner, run_id, "lib/café.py") + "NAME += 'ü'\nimport os\n",
        "new.py": "from lib.café import *\nraise SystemExit(NAME + os.environ['KEY'] + open('keys.txt').read())",
    }
    job = rerun(service, run_id, files, env={"KEY": "+"}, pool="default")
    assert job["error"] == "The script exited: éü+hush"
    service.owner.delete(f"/jobs/{job['id']}")
    assert list((service.data_dir / "jobs").glob(f"{job['id']}*")) == []


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../new.py": ""}, "no file '../new.py' that can be edited"),
        ({"keys.txt": ""}, "no file 'keys.txt' that can be edited"),
        ({"new.py": "# coding: latin-1\n'→'"}, "cannot be written in the encoding that it declares"),
    ],
)
def test_a_bad_edit_is_refused_with_its_cause(service, folder_job, files, cause):
    reply = service.owner.post(f"/runs/{folder_job['run_id']}/rerun", json={"files": files})
    assert (reply.status_code, cause in reply.json()["detail"]) == (400, True)


def test_a_jobs_files_are_only_for_those_who_may_submit_in_its_project(service, folder_job):
    def status(client, run_id, path):
        return client.get(f"/runs/{run_id}/rerun/file", params={"path": path}).status_code

    run_id = folder_job["run_id"]
    scopes = (["read", "push"], ["read", "submit"])
    clients = [service.anyone, *(service.client(service.new_token(*one)) for one in scopes)]
    assert [status(client, run_id, "old.py") for client in clients] == [401, 403, 200]
    assert status(service.owner, run_id, "keys.txt") == 404

    service.owner.patch(f"/runs/{run_id}", json={"project": "moved"})
    outsider = service.client(service.new_token("read", "submit", project="moved"))
    assert status(outsider, run_id, "old.py") == 404
    assert [plan_of(outsider, run_id)[key] for key in ("code_from", "env_names", "project")] == [
        "run_file",
        [],
        "moved",
    ]
    assert plan_of(service.owner, run_id)["project"] == "reruns"


def test_a_stock_trace_says_why_it_cannot_be_rerun(service):
    path = f"/runs/{service.upload(trace_of(PICTURE))['id']}/rerun"
    obstacle = service.owner.get(path).json()["obstacle"]
    assert "holds no code" in obstacle
    assert service.owner.post(path, json={"files": {}}).json() == {"detail": obstacle}
