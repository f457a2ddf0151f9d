"""Parts of a team's deployment die or fill up. No acknowledged upload is lost, and every job ends once."""

import gzip
import json
import socket

import httpx
import psutil
import pytest

from backspan.remote.broker import INGEST_QUEUE, Broker, worker_queue
from support.commands import is_gone, until
from support.disks import small_disk
from support.jobs import SLEEPER, gated, pids_in_log
from support.pictures import TRAINING, events_of, trace_of
from support.servers import Postgres
from support.service import Service
from support.team import Team

pytestmark = [pytest.mark.services, pytest.mark.slow]
TRACE = trace_of(TRAINING)
_IGNORED = json.dumps({**events_of(TRAINING)[0], "ph": "C"}).encode() + b","
# This trace takes seconds to read.
LONG = gzip.compress(b'{"traceEvents": [') + gzip.compress(_IGNORED * 20_000) * 300
LONG += gzip.compress(json.dumps(events_of(TRAINING)).encode()[1:] + b"}")


@pytest.fixture(scope="module")
def database():
    with Postgres() as own:
        yield own


@pytest.fixture(scope="module")
def team(database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with Team(folder, database, lease_s=8) as running:
        yield running
    left = [one.info for one in psutil.process_iter(["cmdline"]) if str(folder) in str(one.info["cmdline"])]
    assert left == []


def send(service, content=TRACE, **options):
    reply = service.owner.post("/runs", content=content, **options)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def assert_readable(service, run_id, content=TRACE):
    assert service.settled_run(run_id)["step_us"] == 72
    assert service.owner.get(f"/runs/{run_id}/file").content == content
    assert service.owner.get(f"/runs/{run_id}/timeline").is_success


def assert_succeeds_once(team, job_id, attempts=None):
    job = team.ended_job(job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", attempts or job["attempts"]), job
    assert team.sql("select id from runs where upload_key = :key", key=f"job:{job_id}") == [(job["run_id"],)]
    assert team.sql("select token from attempts where lease_until is not null and job_id = :id", id=job_id) == []
    assert team.settled_run(job["run_id"])["status"] == "ready"


def test_the_job_of_a_killed_worker_leaves_no_process_and_is_finished_by_another(team, tmp_path):
    job_id = team.submit(script=gated(tmp_path / "go"))
    pids = pids_in_log(team, job_id)
    team.worker.kill()
    until(lambda: all(map(is_gone, pids)), "the job's processes to end")
    (tmp_path / "go").touch()
    team.worker.start()
    assert_succeeds_once(team, job_id, attempts=2)
    assert all(map(is_gone, pids_in_log(team, job_id, attempt=2)))


def test_a_server_that_is_killed_mid_upload_keeps_what_it_acknowledged_and_nothing_else(team, tmp_path):
    job_id = team.submit(script=gated(tmp_path / "go"))
    pids_in_log(team, job_id)
    scratch, head = team.data_dir / "scratch", "POST /api/v1/runs?project=cut HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {team.token}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(team.url).port)) as half:
        half.sendall(f"{head}Idempotency-Key: k\r\nContent-Length: 900000\r\n\r\n".encode() + bytes(300_000))
        (partial,) = until(lambda: [path for path in scratch.rglob("upload") if path.stat().st_size], "its half")
        acknowledged = send(team)
        team.kill()
    (tmp_path / "go").touch()
    team.start()
    assert (team.owner.get("/runs?project=cut").json()["total"], partial.exists()) == (0, False)
    assert_readable(team, acknowledged)
    assert_readable(team, send(team, params={"project": "cut"}, headers={"Idempotency-Key": "k"}))
    assert_succeeds_once(team, job_id)


def test_a_run_is_read_again_when_the_server_and_the_ingest_service_are_killed_mid_ingest(team):
    run_id = send(team, LONG)
    until(lambda: team.owner.get(f"/runs/{run_id}").json()["progress"], "the reading to be under way")
    readers = psutil.Process(team.ingest.process.pid).children(recursive=True)
    team.ingest.process.kill()
    team.kill()
    until(lambda: readers and all(is_gone(one.pid) for one in readers), "the parser and its launcher to end")
    team.ingest.start()
    team.start()
    assert_readable(team, run_id, LONG)


def test_work_that_redis_lost_or_never_got_is_sent_again(team, tmp_path):
    (tmp_path / "go").touch()
    team.ingest.stop()
    lost = send(team)
    until(lambda: not Broker(team.redis.url).is_empty(INGEST_QUEUE), "the message")
    team.redis.kill()
    never_sent, job_id = send(team), team.submit(script=gated(tmp_path / "go"))
    until(lambda: "Cannot use Redis" in team.owner.get(f"/jobs/{job_id}").json()["waiting"], "the job to say why")
    team.redis.start()
    team.ingest.start()
    for run_id in (lost, never_sent):
        assert_readable(team, run_id)
    assert_succeeds_once(team, job_id, attempts=1)


def test_a_crash_of_postgresql_is_ridden_out(team, database, tmp_path):
    job_id = team.submit(script=gated(tmp_path / "go"))
    pids_in_log(team, job_id)
    run_id = send(team, LONG)
    until(lambda: team.owner.get(f"/runs/{run_id}").json()["progress"], "the reading to be under way")
    database.stop()
    (tmp_path / "go").touch()
    refused = team.owner.post("/runs?project=refused", content=TRACE)
    assert (refused.status_code, team.owner.get("/health").status_code) == (503, 503)
    database.start()
    assert_readable(team, run_id, LONG)
    assert_succeeds_once(team, job_id)
    assert team.owner.get("/runs?project=refused").json()["total"] == 0


def test_a_message_that_comes_twice_or_names_nothing_does_no_harm(team, tmp_path):
    broker, queue = Broker(team.redis.url), worker_queue(team.listed_worker()["id"])
    job_id, run_id = team.submit(script=gated(tmp_path / "go")), send(team)

    def repeat():
        for item_id in (job_id, run_id, "unknown") * 2:
            broker.send(queue, item_id)
            broker.send(INGEST_QUEUE, item_id)
        until(lambda: broker.is_empty(queue) and broker.is_empty(INGEST_QUEUE), "the messages to be taken")

    repeat()
    (tmp_path / "go").touch()
    assert_succeeds_once(team, job_id, attempts=1)
    repeat()
    assert_readable(team, run_id)
    assert (team.job_log(job_id).count("pids"), team.ingest.log.read_text().count(f"Read run {run_id}")) == (1, 1)


def test_a_second_api_process_shares_the_work_and_carries_on_alone(team, tmp_path):
    second = Service(tmp_path)
    second.command[second.command.index("--data-dir") + 1], second.env = str(team.data_dir), team.env
    with second:
        key = {"Idempotency-Key": "either"}
        assert send(team, headers=key) == send(second, headers=key)
        job_id = second.submit(script=SLEEPER)
        pids = pids_in_log(team, job_id)
        second.owner.post(f"/jobs/{job_id}/cancel")
        assert (team.ended_job(job_id)["status"], all(map(is_gone, pids))) == ("cancelled", True)
        team.kill()
        assert_readable(second, send(second))
    team.start()


def test_a_full_disk_refuses_uploads_and_holds_back_those_it_took_until_there_is_room(database, tmp_path):
    with (
        small_disk(tmp_path / "data", 2) as disk,
        Team(tmp_path, database, "--no-worker", within=disk.within, lease_s=2) as team,
    ):
        team.ingest.stop()
        taken = send(team)
        disk.fill()
        team.ingest.start()
        for params in ({}, {"group": "g", "rank": 0}):
            refused = team.owner.post("/runs", content=TRACE, params=params)
            assert (refused.status_code, "No space left" in refused.json()["detail"]) == (507, True)
        waiting = until(lambda: (it := team.owner.get(f"/runs/{taken}").json())["error"] and it, "a try to read")
        assert (waiting["status"], "No space left" in waiting["error"]) == ("processing", True)
        (disk.folder / "filler").unlink()
        assert_readable(team, taken)
        assert_readable(team, send(team))
        assert team.owner.get("/runs").json()["total"] == 2
