"""What a run, a job and the list of workers say when a part of a team's deployment is missing."""

import pytest

from support.commands import BACKSPAN, until
from support.pictures import TRAINING, trace_of
from support.service import Process
from support.team import Team

pytestmark = [pytest.mark.slow, pytest.mark.services]
SCRIPT = "import torch\nx = torch.ones(4, requires_grad=True)\nfor _ in range(99):\n    (x * x).sum().backward()\n"


@pytest.fixture(scope="module")
def team(postgres, tmp_path_factory):
    with Team(tmp_path_factory.mktemp("waiting"), postgres, "--no-worker") as running:
        yield running


def said(team, run_id, words):
    return until(lambda: words in (run := team.owner.get(f"/runs/{run_id}").json())["waiting"] and run, words)


def states(team):
    return [one["state"] for one in team.owner.get("/ingest-services").json()]


def test_a_run_says_why_nothing_reads_it_and_its_job_frees_the_worker(team):
    until(lambda: states(team) == ["idle"], "the ingest service")
    team.ingest.stop()
    assert states(team) == ["offline"]
    worker = team.add_worker()
    job = team.ended_job(team.submit(script=SCRIPT, capture={"repeats": 1}))
    assert (job["status"], "No ingest service is online" in team.job_log(job["id"])) == ("succeeded", True)
    assert said(team, job["run_id"], "No ingest service is online")["is_stalled"]
    worker.stop()
    team.redis.kill()
    assert said(team, job["run_id"], "Cannot use Redis")["is_stalled"]
    team.redis.start()
    team.ingest.start()
    run = team.settled_run(job["run_id"])
    assert (run["status"], run["waiting"], run["is_stalled"], len(states(team))) == ("ready", None, False, 1)


def test_a_worker_and_an_ingest_service_on_another_redis_database_say_so(team, tmp_path):
    wrong = {"BACKSPAN_BROKER_URL": team.redis.url.removesuffix("/0") + "/5"}
    team.ingest.stop()
    (tmp_path / "trace.json").write_bytes(trace_of(TRAINING))
    of_worker = {"BACKSPAN_SERVER": team.url, "BACKSPAN_TOKEN": team.env["BACKSPAN_WORKER_TOKEN"]}
    with (
        Process(team.ingest.command, tmp_path / "ingest.log", team.env | wrong),
        Process([BACKSPAN, "worker", "--name", "astray"], tmp_path / "worker.log", of_worker | wrong),
        Process(
            [BACKSPAN, "push", "--server", team.url, "--wait", tmp_path / "trace.json"],
            tmp_path / "push.log",
            {"BACKSPAN_TOKEN": team.token},
        ) as push,
    ):
        push.wait_for("The run waits. The ingest service on .* listens to database 5 of Redis")
        job_id = team.submit(script=SCRIPT)
        until(lambda: "listens to database 5" in team.owner.get(f"/jobs/{job_id}").json()["waiting"], "the reason")
        team.owner.post(f"/jobs/{job_id}/cancel")
    team.ingest.start()
