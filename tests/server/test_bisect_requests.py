"""What the server accepts as a gate or a bisect, and how it makes a bisect of two runs. No worker runs them."""

import base64

import pytest

from backspan.remote import job_code
from support.jobs import claim_job
from support.pictures import stretched

pytestmark = pytest.mark.slow
GOOD, BAD, URL, POOL = "a" * 40, "b" * 40, "file:///repository", "bisects"
ARCHIVE = base64.b64encode(job_code.single_file("train.py", "pass")).decode()


@pytest.fixture
def worker(service):
    return service.client(service.new_token("worker"))


def run_of_job(service, worker, commit, **job):
    job_id = service.submit(**{"git_url": URL, "git_commit": commit, "pool": POOL, "project": "bisects"} | job)
    attempt = f"/attempts/{claim_job(worker, job_id, POOL)['attempt']}"
    run_id = service.settled_run(worker.post(f"{attempt}/run", content=stretched(100)).json()["id"])["id"]
    worker.post(f"{attempt}/finish", json={"status": "succeeded"})
    return run_id


def offer(client, good, bad):
    return client.get(f"/runs/{bad}/bisect", params={"good_run_id": good})


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"git_url": URL, "gate": {"against_rev": "--output=x"}}, "cannot start with '-'"),
        ({"git_url": URL, "gate": {"against_rev": "a:refs/heads/b"}}, "must be a branch, a tag or a commit"),
        ({"git_url": URL, "gate": {"against_rev": "main", "fail_slower": -1}}, "fail_slower"),
        (
            {"git_url": URL, "gate": {"against_rev": "main", "time_budget_s": 60}, "timeout_s": 60},
            "less than the job's timeout",
        ),
        ({"git_url": URL, "gate": {"against_rev": "main"}, "capture": {"against": "a.py"}}, "not both"),
        ({"git_url": URL, "bisect": {"good": "-x"}}, "cannot start with '-'"),
        ({"script": "pass", "gate": {"against_rev": "main"}}, "needs its repository's URL"),
        ({"script": "pass", "bisect": {"good": "main"}}, "needs a repository's URL"),
        ({"archive": ARCHIVE, "base_archive": ARCHIVE}, "needs `gate.against_rev`"),
        ({"script": "pass", "gate": {"fail_slower": 5}}, "needs a base"),
        ({"archive": ARCHIVE, "base_archive": "bm8=", "gate": {"against_rev": GOOD}}, "not a readable zip"),
    ],
)
def test_a_bad_gate_or_bisect_is_refused_with_its_cause(service, job, cause):
    reply = service.owner.post("/jobs", json=job)
    assert (reply.status_code in (400, 422), cause in reply.json()["detail"]) == (True, True), reply.text


def test_a_bisect_keeps_the_jobs_options_asks_for_its_secrets_and_is_offered_once(service, worker):
    options = {"args": ["--api-key", "hunter2hunter2"], "env": {"MODE": "fast"}, "python": "/opt/python", "gpus": 0}
    good = run_of_job(service, worker, GOOD)
    bad = run_of_job(service, worker, BAD, capture={"compiled_lines": True}, gate={"against_rev": "main"}, **options)
    assert offer(service.owner, good, bad).json()["plan"] == {
        "env_names": ["MODE"],
        "secrets": ["--api-key"],
        "job_id": None,
    }
    request = {"good_run_id": good, "env": options["env"]}
    assert "--api-key was masked" in service.owner.post(f"/runs/{bad}/bisect", json=request).json()["detail"]
    job = service.owner.post(f"/runs/{bad}/bisect", json=request | {"secrets": {"--api-key": "hunter2hunter2"}}).json()
    assert (job["project"], job["name"]) == ("bisects", "train-bisect")
    assert offer(service.owner, good, bad).json()["plan"]["job_id"] == job["id"]

    claim = claim_job(worker, job["id"], POOL)
    assert claim.items() >= {**options, "git_url": URL, "git_revision": BAD, "gate": None}.items()
    assert (claim["bisect"]["good"], claim["capture"]["compiled_lines"]) == (GOOD, True)
    tried = {"commit": BAD, "subject": "Tidy", "finding": "skipped", "reason": "It refused hunter2hunter2."}
    attempt = f"/attempts/{claim['attempt']}"
    worker.post(f"{attempt}/heartbeat", json={"bisection": {"tried": [tried]}}).raise_for_status()
    decision = {"result": "undecided", "message": tried["reason"]}
    worker.post(f"{attempt}/finish", json={"status": "failed", "decision": decision}).raise_for_status()
    ended = service.ended_job(job["id"])
    assert (ended["bisection"]["tried"][0]["finding"], ended["decision"]["result"]) == ("skipped", "undecided")
    assert "hunter2" not in str(service.sql("select * from jobs where id = :id", id=job["id"]))
    assert offer(service.owner, good, bad).json()["plan"]["job_id"] is None


def test_runs_that_cannot_be_bisected_say_why(service, worker):
    bad = run_of_job(service, worker, BAD)
    pushed, odd = (service.upload(stretched(100), git_commit=one)["id"] for one in (GOOD, "--upload-pack=x"))
    assert offer(service.owner, pushed, bad).json()["plan"]
    for good, slow, cause in ((bad, pushed, "git URL"), (bad, bad, "Both runs are of"), (odd, bad, "which commit")):
        assert cause in offer(service.owner, good, slow).json()["obstacle"]
        assert cause in service.owner.post(f"/runs/{slow}/bisect", json={"good_run_id": good}).json()["detail"]


def test_a_bisect_needs_the_right_to_submit_where_both_runs_and_the_job_are(service, worker):
    good, bad = run_of_job(service, worker, GOOD), run_of_job(service, worker, BAD)
    elsewhere = service.upload(stretched(100), git_commit=GOOD, project="elsewhere")["id"]

    def status(good, *scopes, project="bisects"):
        client = service.client(service.new_token(*scopes, project=project))
        return client.post(f"/runs/{bad}/bisect", json={"good_run_id": good}).status_code

    assert [status(good, "read", "push"), status(elsewhere, "submit"), status(good, "submit")] == [403, 404, 202]
    service.owner.patch(f"/runs/{bad}", json={"project": "elsewhere"})
    assert status(elsewhere, "read", "submit", project="elsewhere") == 400
