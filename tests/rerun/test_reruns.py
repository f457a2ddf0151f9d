"""Reruns on the real local worker. An edit that exits before it imports torch shows cheaply what a job was given."""

import base64
import io
import zipfile

import pytest

from backspan.packaged.folders import bundled
from support.jobs import claim_job
from support.pictures import TRAINING, trace_of

pytestmark = pytest.mark.slow


def plan_of(client, run_id):
    return client.get(f"/runs/{run_id}/rerun").json()["plan"]


def text_of(client, run_id, path):
    return client.get(f"/runs/{run_id}/rerun/file", params={"path": path}).json()["text"]


def rerun(service, run_id, files, **more):
    reply = service.owner.post(f"/runs/{run_id}/rerun", json={"files": files, **more})
    assert reply.status_code == 202, reply.text
    return service.ended_job(reply.json()["id"])


def test_a_pushed_run_file_reruns_the_files_that_it_holds(service, run_file):
    run_id = service.upload(run_file.read_bytes(), name="pushed")["id"]
    plan = plan_of(service.owner, run_id)
    (path,) = plan["files"]
    assert (plan["code_from"], plan["command"], plan["name"]) == ("run_file", [path], "pushed-edited")
    assert text_of(service.owner, run_id, path) == (bundled("examples") / "mlp.py").read_text()
    job = rerun(service, run_id, {path: "raise SystemExit('edited')"})
    assert (job["error"], job["base_run_id"]) == ("The edit: The script exited: edited", None)


def make_folder_job(service, run_file):
    """Submit a job with a folder, and finish it as a worker that sends an existing run file."""
    files = {"new.py": "", "old.py": "", "lib/café.py": "# coding: latin-1\r\nNAME = 'é'\r\n", "keys.txt": "hush"}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text.encode("latin-1"))
    job = {"archive": base64.b64encode(buffer.getvalue()).decode(), "target": "new.py:make", "env": {"KEY": "hunter2"}}
    job_id = service.submit(**job, project="reruns", pool="elsewhere", capture={"against": "old.py --slow"})
    worker = service.client(service.new_token("worker"))
    attempt = claim_job(worker, job_id, "elsewhere")["attempt"]
    for base in (True, False):
        reply = worker.post(f"/attempts/{attempt}/run", params={"base": base}, content=run_file.read_bytes())
        service.settled_run(reply.json()["id"])
    worker.post(f"/attempts/{attempt}/finish", json={"status": "succeeded"})
    return service.ended_job(job_id)


@pytest.fixture(scope="module")
def folder_job(service, run_file):
    return make_folder_job(service, run_file)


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
    assert job["error"] == "The edit: The script exited: éü+hush"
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


def test_a_jobs_files_are_only_for_those_who_may_submit_in_its_project(service, run_file):
    def status(client, run_id, path):
        return client.get(f"/runs/{run_id}/rerun/file", params={"path": path}).status_code

    run_id = make_folder_job(service, run_file)["run_id"]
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
    assert plan_of(service.owner, run_id)["project"] == "moved"
    assert rerun(service, run_id, {"new.py": "raise SystemExit(1)"}, pool="default")["project"] == "moved"


def test_a_rerun_that_names_its_project_is_refused_once_the_run_has_moved(service, run_file):
    run_id = service.upload(run_file.read_bytes(), project="shown")["id"]
    edit = {"files": {}, "pool": "nobody's"}
    queued = service.owner.post(f"/runs/{run_id}/rerun", json=edit | {"project": "shown"})
    assert (queued.status_code, queued.json()["project"]) == (202, "shown")
    service.owner.patch(f"/runs/{run_id}", json={"project": "not shown"})
    refused = service.owner.post(f"/runs/{run_id}/rerun", json=edit | {"project": "shown"})
    assert (refused.status_code, "moved from the project 'shown' to 'not shown'" in refused.text) == (409, True)
    assert service.owner.get("/jobs", params={"project": "not shown"}).json()["total"] == 0


def test_a_stock_trace_says_why_it_cannot_be_rerun(service):
    path = f"/runs/{service.upload(trace_of(TRAINING))['id']}/rerun"
    obstacle = service.owner.get(path).json()["obstacle"]
    assert "holds no code" in obstacle
    assert service.owner.post(path, json={"files": {}}).json() == {"detail": obstacle}
